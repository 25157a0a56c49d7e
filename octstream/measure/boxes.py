"""The boxes in which MSR and CNR are measured."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError, model_validator
from scipy.ndimage import gaussian_filter, uniform_filter

from octstream.model.errors import InputError

Box = tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]  # x, y, width, height
FORM = '{"background": [x, y, w, h], "foreground": [[x, y, w, h], …]}'
STRIPS = 5  # automatic foreground boxes, one in each strip across the scan


class Boxes(BaseModel, frozen=True):
    background: Box
    foreground: Annotated[tuple[Box, ...], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        return {key.strip().lower(): value for key, value in given.items()} if isinstance(given, dict) else given


def read_boxes(path: Path, shape: tuple[int, ...]) -> Boxes:
    try:
        regions = Boxes.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}. The form is {FORM}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). The form is {FORM}") from error
    for x, y, w, h in (regions.background, *regions.foreground):
        if x + w > shape[1] or y + h > shape[0] or w * h < 2:
            raise InputError(
                f"{path}: the box {[x, y, w, h]} must hold several pixels and lie inside the image, which is "
                f"{shape[1]} wide and {shape[0]} high. A box is [x, y, w, h]"
            )
    return regions


def tissue(image: np.ndarray) -> np.ndarray:
    """Where the image is brighter than its background, by a quarter of the way to its brightest structures."""
    smooth = gaussian_filter(image.astype(np.float32), (3, 6))
    dark, bright = np.percentile(smooth[image != image.min()] if np.ptp(image) else smooth, (10, 99))
    return smooth > dark + (bright - dark) / 4


def find_boxes(guide: np.ndarray) -> Boxes:
    """A dark, even box above the tissue, and the most even box of tissue in each strip."""
    depth, width = guide.shape
    size = h, w = max(depth // 32, 4), max(width // 16, 4)

    def mean(image: np.ndarray) -> np.ndarray:
        """Over the box whose top left corner is at each pixel."""
        return uniform_filter(image.astype(float), size)[h // 2 :, w // 2 :][: depth - h + 1, : width - w + 1]

    def best(cost: np.ndarray, left: int = 0) -> tuple[int, int, int, int]:
        y, x = np.unravel_index(np.argmin(cost), cost.shape)
        return int(x + left), int(y), w, h

    smooth = gaussian_filter(guide.astype(float), (1.5, 3))
    level = mean(smooth)
    spread = np.sqrt(np.maximum(mean(smooth**2) - level**2, 0))
    out = 10 * np.ptp(smooth) + 1  # a cost above any other
    # Padding has no noise, and would pass for a perfect background.
    padded = mean((guide == np.roll(guide, 1, 0)) & (guide == np.roll(guide, 1, 1)) & (guide == guide.min()))
    mask = tissue(guide)
    below = mean(np.logical_or.accumulate(mask)) > 1e-6  # the papers measure in the vitreous, where there is room
    background = best(level + 2 * spread + below * np.ptp(smooth) / 3 + out * (padded > 0.9) + out * padded / 10)
    cost = spread + out * (1 - mean(mask))
    edges = np.linspace(0, cost.shape[1], STRIPS + 1).astype(int)
    boxes = [best(cost[:, left : max(right - w, left + 1)], left) for left, right in pairwise(edges)]
    on_tissue = [box for box in boxes if cost[box[1], box[0]] < out / 2]
    return Boxes(background=background, foreground=tuple(on_tissue or boxes))
