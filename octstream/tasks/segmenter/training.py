"""Fit a network to the phantom, and write it as ONNX."""

import io
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from torch import Tensor
from torch.nn import functional

from octstream.segment.sampling import OVERVIEW
from octstream.tasks.segmenter.samples import Sample, bands, batches, overviews
from octstream.tasks.segmenter.unet import UNet

BATCH = 12


def _curve_loss(scores: Tensor, rows: Tensor) -> Tensor:
    """Cross-entropy against the two pixels on either side of the true row, or against "there is none"."""
    none = scores.shape[3] - 1
    place = (rows - 0.5).clamp(0, none - 1.001).nan_to_num(none)[..., None]
    upper, share = place.long(), place % 1
    pair = scores.gather(3, torch.cat([upper, (upper + 1).clamp(max=none)], dim=3))
    return -(pair * torch.cat([1 - share, share], dim=3)).sum(dim=3).mean()


def _finder_loss(scores: Tensor, maps: Tensor, rows: Tensor, scale: Tensor) -> Tensor:
    """The scale is read where Bruch's membrane is taken to be."""
    where = scores[:, 1::2, :, :-1].detach().exp().sum(dim=1)
    found = (maps[:, 0] * where).sum(dim=(1, 2)) / (where.sum(dim=(1, 2)) + 1e-3)
    known = scale[:, 0].isfinite()
    return _curve_loss(scores, rows) + ((found - scale[:, 0].nan_to_num()).abs() * known).mean()


def _tracer_loss(scores: Tensor, maps: Tensor, rows: Tensor, fluid: Tensor) -> Tensor:
    kinds = torch.stack([fluid == kind for kind in (1, 2, 3)], dim=1).float()
    return _curve_loss(scores, rows) + 18 * functional.binary_cross_entropy_with_logits(maps, kinds)


@dataclass(frozen=True)
class Course:
    widths: tuple[int, ...]
    curves: int
    maps: int
    draw: Callable[[int], list[Sample]]
    loss: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    steps: int


COURSES = {
    "finder": Course((16, 32, 48, 64), 4, 1, overviews, _finder_loss, 8_000),
    "tracer": Course((32, 48, 64, 80), 8, 3, bands, _tracer_loss, 14_000),
}


class _Muon(torch.optim.Optimizer):
    """Momentum whose steps are made orthogonal (Jordan et al. 2024). PyTorch's own takes no convolutions."""

    def __init__(self, weights: Iterable[Tensor], lr: float) -> None:
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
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
    network = UNet(course.widths, course.curves, course.maps).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    inner = {key: each for key, each in network.named_parameters() if each.ndim == 4 and not key.startswith("last")}
    others = [each for key, each in network.named_parameters() if key not in inner]
    optimisers = {_Muon(inner.values(), 1): 0.02, torch.optim.Adam(others, betas=(0.9, 0.98)): 0.008}
    done, mean = 0, 0.0
    if checkpoint and checkpoint.exists():
        done, weights = torch.load(checkpoint)
        network.load_state_dict(weights)
    for step, batch in zip(range(done, steps), batches(course.draw, BATCH, done * BATCH), strict=False):
        image, rows, extra = map(torch.from_numpy, batch)
        loss = course.loss(*network(image[:, None].contiguous(memory_format=torch.channels_last)), rows, extra)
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
    return network.eval()


def export(network: UNet, path: Path) -> None:
    sides = {2: "columns", 3: "rows"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, (torch.zeros(1, 1, *OVERVIEW),), file := io.BytesIO(), dynamo=False, opset_version=17,  # type: ignore[arg-type]
            input_names=["image"], output_names=["curves", "maps"], dynamic_axes={"image": sides},
        )  # fmt: skip
    model = onnx.load_from_string(file.getvalue())
    onnx.helper.strip_doc_string(model)  # they name files on this machine
    onnx.save(model, path)
