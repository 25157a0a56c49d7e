"""Whether the result stays the same when a scan is given as another scanner would give it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from octstream.model.errors import InputError
from octstream.tasks.quality.sets import DataSet, Figures, Setting

Map = Callable[[np.ndarray], np.ndarray]
_BORDER = 40


@dataclass(frozen=True)
class Change:
    """`there` takes an 8-bit image as floats. `back` and `rows_back` undo it, on the result."""

    there: Map
    back: Map = np.asarray
    rows_back: Map = np.asarray


def _resized(image: np.ndarray, depth: float, width: float) -> np.ndarray:
    picture = Image.fromarray(image.astype(np.float32))
    return np.asarray(picture.resize((round(width), round(depth)), Image.Resampling.BILINEAR))


def _changes(depth: int, width: int) -> dict[str, list[Change]]:
    holes, inner = np.random.default_rng(0).random((depth, width)), np.s_[_BORDER:-_BORDER]

    def scaled(gain: float, offset: float, dtype: str) -> Change:
        return Change(lambda image: (image * gain + offset).astype(dtype), lambda image: (image - offset) / gain)

    def linear(decades: float, least: float, dtype: str) -> Change:
        return Change(
            lambda image: (least * 10 ** (image * decades / 255)).astype(dtype),
            lambda image: np.log10(image / least) * 255 / decades,
        )

    def bordered(grey: int) -> Change:
        return Change(
            lambda image: np.pad(image, _BORDER, constant_values=grey).astype("u1"),
            lambda image: image[inner, inner],
            lambda rows: rows[:, inner] - _BORDER,
        )

    def resampled(rows: int, columns: int) -> Change:
        return Change(
            lambda image: _resized(image, rows, columns),
            lambda image: _resized(image, depth, width),
            lambda found: _resized(found, len(found), width) * depth / rows,
        )

    return {
        "other pixel types": [
            scaled(16, 0, "u2"),
            scaled(1, -128, "i1"),
            scaled(1 / 255, 0, "f4"),
            scaled(0.2, 50, "f8"),
        ],
        "linear intensity": [linear(1.5, 1, "f4"), linear(6, 1e-3, "f4"), linear(4, 6.5, "u2")],
        "NaN and infinity": [
            Change(lambda image: np.where(holes < 0.007, np.where(holes < 0.002, np.inf, np.nan), image))
        ],
        "upside down": [Change(np.flipud, np.flipud, lambda rows: depth - rows)],
        "a border": [bordered(0), bordered(255)],
        "other rows": [resampled(depth // 2, width), resampled(depth * 3, width)],
        "other A-scans": [resampled(depth, 200), resampled(depth, 4096)],
    }


def figures(data: DataSet, setting: Setting) -> Iterator[tuple[str, Figures]]:
    """The largest, over the scans, of the mean difference from the unchanged scan's result."""
    worst: dict[str, np.ndarray] = {}
    images = [pair.noisy[len(pair.noisy) // 2] for pair in data.pairs()] or [image for _, image in data.images()]
    if setting.upsample > 1 or any(image.dtype != np.uint8 for image in images):
        raise InputError("these changes are made to 8-bit scans, with no --upsample")
    for image in images:
        plain = setting.run(image)
        for name, changes in _changes(*image.shape).items():
            for change in changes:
                result = setting.run(change.there(image.astype(float)))
                levels = abs(change.back(result.enhanced[0].astype(float)) - plain.enhanced[0]).mean()
                rows = abs(change.rows_back(result.boundaries[0]) - plain.boundaries[0])
                known = np.isfinite(rows)
                lost = (np.isfinite(plain.boundaries[0]) & ~known).mean()
                apart = rows[known].mean() if known.any() else np.nan
                worst[name] = np.fmax(worst.get(name, np.nan), (levels, apart, lost))
    for name, values in worst.items():
        yield name, dict(zip(("levels", "rows", "lost"), values.tolist(), strict=True))
