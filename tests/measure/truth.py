"""Phantoms whose true layers stand in for a segmenter's, so that measuring is tested alone."""

from dataclasses import replace
from functools import cache

import numpy as np

from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition
from octstream.pipeline.offline import Result
from octstream.pipeline.report import report
from octstream.pipeline.stack import Stack
from octstream.store.whole import write_volume


@cache
def result_of(eye):
    indices = range(eye.slices)
    rows = np.stack([eye.boundaries(index) for index in indices])
    wet = eye.oedema or eye.subretinal or eye.detachments
    blank = np.zeros((eye.slices, eye.depth, eye.width), np.uint8)
    acquisition = Acquisition(spacing_um=eye.spacing_um, eye=eye.side, pattern=eye.pattern)
    return Result(
        enhanced=blank,
        labels=blank,
        boundaries=rows,
        confidence=np.isfinite(rows).astype(np.float32),
        fluid=np.stack([eye.fluid_labels(index) for index in indices]) if wet else blank,
        notes=[{}] * eye.slices,
        acquisition=acquisition,
        report=report(eye.slices, indices, {index: {} for index in indices}, acquisition),
    )


def declaring(result, **fields):
    return replace(result, acquisition=replace(result.acquisition, **fields))


def stored(path, result, name="eye"):
    def made(index):
        return index, Slice(**{key: array[index] for key, array in result.arrays().items()}, notes=result.notes[index])

    path.parent.mkdir(parents=True, exist_ok=True)
    record = {"profile": "default", "method": "ssr", "version": "1"}, {}
    write_volume(path, name, Stack(result.enhanced), result.acquisition, record, map(made, range(len(result.notes))))
    return path
