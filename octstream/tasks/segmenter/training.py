"""Fit a network to the phantom, and write it as ONNX."""

import tempfile
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from octstream.segment import runtime  # noqa: F401 (it turns telemetry off before anything else loads ONNX Runtime)
from octstream.segment.networks import EVEN_ODDS, ODDS_STEP
from octstream.segment.sampling import CELL, OVERVIEW, SCALE_UNIT
from octstream.tasks.segmenter.samples import Sample, bands, batches, overviews, twice
from octstream.tasks.segmenter.unet import UNet

BATCH = 12


def _cells(packed: Tensor, curves: int) -> tuple[Tensor, ...]:
    """The curves and the maps, each (picture, column of cells, row of cells, channel, column, row)."""
    cells = packed.unflatten(3, (-1, *CELL))
    return cells.split([curves, cells.shape[3] - curves], dim=3)


def _curve_loss(odds: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Also the probability of each curve in each cell's columns.

    It is the cross-entropy against the two pixels on either side of the true row, or against "there is none". To that
    a near miss is as bad as a far one, so the ranked probability score (Epstein 1969) is added, by whole cells.
    """
    down, rows = CELL[1], rows.unflatten(2, (-1, CELL[0])).movedim(1, 2)[:, :, None]
    mass = odds.exp() @ torch.ones(down)
    there, whole = rows.isfinite(), mass.sum(dim=2, keepdim=True)
    place = (rows.nan_to_num() - 0.5).clamp(0, odds.shape[2] * down - 1.001)
    pair = torch.cat([place, place + 1], dim=2).long()[..., None]
    true = odds.gather(2, (pair // down).expand(*pair.shape[:-1], down)).gather(5, pair % down)[..., 0]
    entropy = whole.log1p() - there * true[:, :, :1].lerp(true[:, :, 1:], place % 1)
    passed = (down * torch.arange(1, odds.shape[2] + 1)[:, None, None] - place).clamp(0, 1)
    ranked = there * (mass.cumsum(dim=2) / (whole + 1e-6) - passed).square().sum(dim=2, keepdim=True)
    return (entropy + ranked).mean(), mass.detach() / (1 + whole.detach())


def _finder_loss(packed: Tensor, rows: Tensor, scale: Tensor) -> Tensor:
    """The scale is read where the curves are taken to be."""
    odds, maps = _cells(packed, rows.shape[1])
    loss, chances = _curve_loss(odds, rows)
    where, scale = chances.sum(dim=3), scale.flatten()
    found = (maps.mean(dim=(3, 5)) * where).sum(dim=(1, 2, 3)) * SCALE_UNIT / (where.sum(dim=(1, 2, 3)) + 1e-3)
    return loss + ((found - scale.nan_to_num()).abs() * scale.isfinite()).mean()


def _tracer_loss(packed: Tensor, rows: Tensor, fluid: Tensor) -> Tensor:
    odds, maps = _cells(packed, rows.shape[1])
    fluid = fluid.unflatten(3, (-1, CELL[1])).unflatten(2, (-1, CELL[0])).permute(0, 2, 4, 1, 3, 5).contiguous()
    return _curve_loss(odds, rows)[0] + 20 * functional.binary_cross_entropy_with_logits(maps, fluid)


@dataclass(frozen=True)
class Course:
    widths: tuple[int, ...]
    curves: int
    maps: int
    draw: Callable[[int], list[Sample]]
    loss: Callable[[Tensor, Tensor, Tensor], Tensor]
    steps: int


COURSES = {
    "finder": Course((16, 32, 48, 64), 4, 1, overviews, _finder_loss, 10_000),
    "tracer": Course((32, 48, 64, 80), 8, 3, bands, _tracer_loss, 16_000),
}


class _Muon(torch.optim.Optimizer):
    """Momentum whose steps are made orthogonal (Jordan et al. 2024). PyTorch's own takes no convolutions."""

    def __init__(self, weights: Iterable[Tensor], lr: float) -> None:
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.08)
                x = weight.grad.lerp(momentum, 0.92).flatten(1)
                x = x / (x.norm() + 1e-9)
                for _ in range(5):  # Newton-Schulz
                    square = x @ x.T
                    x = 3.4445 * x + (2.0315 * square @ square - 4.775 * square) @ x
                weight.mul_(1 - 0.03 * group["lr"]).sub_(x.view(weight.shape), alpha=group["lr"])


def train(name: str, steps: int, checkpoint: Path | None = None, report: Callable[[str], object] = print) -> UNet:
    """On one thread, so that the seed decides the result. It goes on from the `checkpoint`, if there is one."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    course = COURSES[name]
    network = UNet(course.widths, course.curves, course.maps).to(memory_format=torch.channels_last)
    inner = {key: each for key, each in network.named_parameters() if each.ndim == 4 and not key.startswith("last")}
    others = [each for key, each in network.named_parameters() if key not in inner]
    optimisers = {_Muon(inner.values(), 1): 0.02, torch.optim.Adam(others, betas=(0.9, 0.98)): 0.008}
    done, mean = 0, 0.0
    if checkpoint and checkpoint.exists():
        done, weights = torch.load(checkpoint)
        network.load_state_dict(weights)
    for step, batch in zip(range(done, steps), twice(batches(course.draw, BATCH, done * BATCH)), strict=False):
        image, rows, extra = map(torch.from_numpy, batch)
        loss = course.loss(network(image[:, None].contiguous(memory_format=torch.channels_last)), rows, extra)
        network.zero_grad()
        loss.backward()
        for optimiser, rate in optimisers.items():
            optimiser.param_groups[0]["lr"] = rate * min((step - done + 1) / 40, 1, (steps - step) / (0.75 * steps))
            optimiser.step()
        mean += loss.item()
        if (step + 1) % 250 == 0:
            report(f"{name}: step {step + 1:,} of {steps:,}, loss {mean / 250:.3f}")
            mean = 0
            if checkpoint:
                torch.save((step + 1, network.state_dict()), checkpoint)
    torch.set_flush_denormal(False)  # it is the thread's setting, and not PyTorch's
    return network.eval()


def export(name: str, network: UNet, path: Path) -> None:
    """In 8-bit integers, which run two to four times as fast. Weights have 7 bits, so that no processor overflows."""
    from onnxruntime.quantization import QuantType, quantize_static  # noqa: TID251 (`runtime` is loaded)

    pictures = (
        {"image": image[None, None]} for batch in islice(batches(COURSES[name].draw, 8), 24) for image in batch.image
    )
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, (torch.zeros(1, 1, *OVERVIEW),), exact := Path(folder, "exact.onnx"), dynamo=False,
            opset_version=17,
            input_names=["image"], output_names=["packed"], dynamic_axes={"image": {2: "columns", 3: "rows"}},
        )  # fmt: skip
        onnx.save(_copying(onnx.load(exact), COURSES[name].widths[-2::-1]), exact)
        quantize_static(
            exact, path, SimpleNamespace(get_next=lambda: next(pictures, None)), per_channel=True, reduce_range=True,
            activation_type=QuantType.QUInt8, weight_type=QuantType.QInt8,
            extra_options={"CalibMovingAverage": True, "TensorQuantOverrides": _ranges(exact)},
        )  # fmt: skip
    model = onnx.load(path)
    last, (output,) = model.graph.node.pop(), model.graph.output  # it makes floats, which `unpacked` does for less
    output.name, output.type.tensor_type.elem_type = last.input[0], onnx.TensorProto.UINT8
    onnx.helper.strip_doc_string(model)  # they name files on this machine
    onnx.save(model, path)


def _copying(model: onnx.ModelProto, widths: Iterable[int]) -> onnx.ModelProto:
    """Double each level's picture by copying runs of channels, where ONNX Runtime's Resize moves single bytes."""
    nodes, channels, make = [], iter(widths), onnx.helper.make_node
    for node in model.graph.node:
        if node.op_type != "Resize":
            nodes += [node] * (node.op_type != "Constant")  # the only constants were its scales
            continue
        last, tall, wide, shape, whole = (f"{node.name}/{step}" for step in range(5))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, -1, 0, next(channels)]), shape))
        nodes += [
            make("Transpose", node.input[:1], [last], perm=(0, 2, 3, 1)),
            make("Concat", [last, last], [tall], axis=3),
            make("Concat", [tall, tall], [wide], axis=2),
            make("Reshape", [wide, shape], [whole]),
            make("Transpose", [whole], node.output, perm=(0, 3, 1, 2)),
        ]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def _ranges(model: Path) -> dict[str, Any]:
    """The last layer's odds go far below any that matter, which would leave few of its 256 values for the others."""
    last = [node for node in onnx.load(model).graph.node if node.op_type == "Conv"][-1]
    limits = [{"scale": np.array(ODDS_STEP, np.float32), "zero_point": np.array(EVEN_ODDS, np.uint8)}]
    return {last.output[0]: limits, "packed": limits}
