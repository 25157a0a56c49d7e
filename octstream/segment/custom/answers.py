"""Ask a model about one image, and trust nothing that it says."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from octstream.model.scan import BOUNDARIES, FLUIDS
from octstream.segment.protocol import Segmentation, SegmenterError

Model = Callable[[np.ndarray], Any]
PARTS = ("boundaries", "confidence", "fluid")


def ask(model: Model, image: np.ndarray) -> Segmentation:
    """Raises SegmenterError, and nothing else."""
    try:
        return _checked(model(image), *image.shape)
    except SegmenterError:
        raise
    except BaseException as error:  # also sys.exit
        raise SegmenterError(f"it raised {described(error)}") from None


def described(error: BaseException) -> str:
    """In one line, with the place where it was raised if that is in the user's code."""
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}".removesuffix(": ")
    places = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith("<frozen")]
    if places and Path(places[-1].filename).parent != Path(__file__).parent:
        return f"{text} ({Path(places[-1].filename).name}, line {places[-1].lineno})"
    return text


def _checked(answer: Any, depth: int, width: int) -> Segmentation:
    parts = answer if isinstance(answer, Mapping) else {"boundaries": answer}
    if "boundaries" not in parts or parts.keys() - set(PARTS):
        raise SegmenterError(f"it returned the keys {list(parts)}, not boundaries and perhaps confidence and fluid")
    rows = _array(parts, "boundaries", (len(BOUNDARIES), width)).astype(np.float32)
    if len(wild := rows[(rows < -depth) | (rows > 2 * depth)]):
        raise SegmenterError(f"it put a boundary at row {wild[0]:g} of an image that has {depth}")
    confidence = drawn = np.isfinite(rows)
    if parts.get("confidence") is not None:
        confidence = np.where(drawn, _array(parts, "confidence", rows.shape), 0)
        if not ((confidence >= 0) & (confidence <= 1 + 1e-4)).all():  # a sum of probabilities may round to over 1
            raise SegmenterError("its confidence is not from 0 to 1")
    fluid = np.zeros((depth, width), np.uint8)
    if parts.get("fluid") is not None:
        given = _array(parts, "fluid", fluid.shape)
        with np.errstate(invalid="ignore"):
            fluid[...] = given
        if fluid.max() >= len(FLUIDS) or not np.array_equal(fluid, given):
            raise SegmenterError(f"its fluid is not in whole numbers from 0 to {len(FLUIDS) - 1}")
    notes = {"no_fluid": True} if parts.get("fluid") is None else {}  # which is not the same as finding none
    return Segmentation(rows, np.minimum(confidence, 1).astype(np.float32), fluid, notes)


def _array(parts: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Axes of length 1 in front, such as a network's batch, are dropped."""
    array = np.asarray(parts[name])
    if array.dtype.kind not in "buif":
        raise SegmenterError(f"it returned a {type(parts[name]).__name__} for {name}, not an array of numbers")
    if array.shape[-2:] != shape or array.size != shape[0] * shape[1]:
        raise SegmenterError(f"it returned {name} of shape {array.shape}, not {shape}")
    return np.ascontiguousarray(array.reshape(shape))
