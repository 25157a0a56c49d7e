"""The image against an average of many repeats."""

from collections.abc import Callable, Iterator

import numpy as np

from octstream.measure.image import peak_of, psnr
from octstream.model.errors import InputError
from octstream.tasks.quality.sets import DataSet, Figures, Pair, Setting, means, read
from octstream.tasks.quality.shares import Truth, blurred, ratio

_SPOT, _SPOT_APART, _SPOT_ABOVE, _SPOT_BRIGHT = (4, 8), 50, 24, 70 / 255


def figures(data: DataSet, setting: Setting) -> Iterator[tuple[str, Figures]]:
    rows, pairs = [], _pairs(data)
    for pair, before in zip(pairs, [pairs[-1], *pairs], strict=False):
        middle = len(pair.noisy) // 2
        if (
            setting.keywords.get("method") == "msbtd"
        ):  # as its paper has it, but never taught by the image that scores it
            taught = {"reference": before.average} if before is not pair else {}
            rows.append(_against_average(pair, setting.middle(pair.noisy[middle], **taught)))
            continue
        rows.append(_against_average(pair, result := setting.middle(pair.noisy)))
        if setting.upsample == 1:
            rows[-1]["focus"] = _spots_seen(pair, middle, result, setting.middle)
            rows[-1]["ghost"] = _spots_seen(pair, middle - 1, result, setting.middle) if middle else np.nan
            rows[-1]["clean"] = Truth(pair.average, pair.average).shares(setting.middle(pair.average))["layering"]
    yield "", means(rows)


def of_another_tool(data: DataSet, name: str) -> Figures:
    """`name` finds its result for each case, as for `octstream evaluate`."""
    rows = []
    for pair in _pairs(data):
        result = read(path := pair.case.find(name))
        if result.shape[1:] != pair.average.shape:
            raise InputError(f"{path} must have the size of its case's average")
        rows.append(_against_average(pair, result[len(result) // 2].astype(np.float32)))
    return means(rows)


def _pairs(data: DataSet) -> list[Pair]:
    if not data.cases:
        raise InputError(f"{data.folder} must hold a folder for each case, with its noisy slices and their average")
    return list(data.pairs())


def _against_average(pair: Pair, result: np.ndarray) -> Figures:
    truth = Truth(pair.average, noisy := pair.noisy[len(pair.noisy) // 2])
    drift = abs(blurred(result - noisy, (15, 30)))[truth.tissue]
    whole = psnr(result, pair.average, peak_of(pair.average), np.ones(result.shape, bool))
    return {"psnr": whole, **truth.shares(result), "drift": ratio(drift.sum(), drift.size)}


def _spots_seen(pair: Pair, index: int, without: np.ndarray, enhanced: Callable[[np.ndarray], np.ndarray]) -> float:
    """The share of small bright spots, added to one slice above its brightest band, that shows in the middle one."""
    brightest, peak = blurred(pair.average, (3, 6)).argmax(axis=0), peak_of(pair.average)
    spots, (tall, wide) = np.zeros(without.shape, bool), _SPOT
    for x in range(2 * _SPOT_APART, len(brightest) - _SPOT_APART, _SPOT_APART):
        top = brightest[x] - _SPOT_ABOVE - tall // 2
        spots[max(top, 0) : max(top + tall, 0), x - wide // 2 : x + wide // 2] = True
    marked, plain = pair.noisy.copy(), pair.noisy[index][spots].astype(float)
    marked[index][spots] = np.minimum(plain + _SPOT_BRIGHT * peak, max(peak, pair.noisy.max()))
    return ratio((enhanced(marked) - without)[spots].sum(), (marked[index][spots] - plain).sum())
