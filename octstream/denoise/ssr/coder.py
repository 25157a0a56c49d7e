"""The learned coder: correlate each patch with its region's atoms, ask the network, pursue, and draw.

A joint patch has two members, the window's mean and the slice's departure from it; any other has the first alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from octstream.denoise.settings import Learned
from octstream.denoise.ssr.network import Tables, describe, expect
from octstream.denoise.ssr.patches import (
    AROUND,
    SIGMA,
    TOLD,
    Listing,
    Planes,
    listed,
    neighbour,
)
from octstream.denoise.ssr.pursuit import Pursuit, draw, pursue, room, vectors_of
from octstream.kernels.jit import bare, inline, kernel, variable
from octstream.kernels.plane import block
from octstream.kernels.simd import LANES, load, peek, splat, store
from octstream.kernels.whole_products import whole_products

_CHUNK = 48  # patches whose work stays in the nearest caches


class _Rules(NamedTuple):
    patch: tuple[int, int]
    upsample: int
    vectors: tuple[int, ...]  # of the atoms
    sparsity: int
    least: float  # the score at which a pursuit stops
    caution: float  # the factor on the ridges


class Work(NamedTuple):
    """What is worked out for each patch. All but the first two need room for one chunk only, unless they are kept."""

    correlations: np.ndarray  # (patch, member, atom), in σ
    encoded: np.ndarray
    inputs: np.ndarray  # int16: the facts, the first member's, and the second's
    pooled: np.ndarray  # int16
    mixed: np.ndarray  # int16
    outputs: np.ndarray


@dataclass(frozen=True)
class Coder:
    settings: Learned
    upsample: int
    tables: Tables

    @classmethod
    def of(cls, settings: Learned, upsample: int, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(settings, upsample, Tables.of(settings, arrays))

    def add_coded(
        self, planes: Planes, regions: np.ndarray, facts: np.ndarray, result: np.ndarray, strength: float = 1.0
    ) -> None:
        """Add the code of each patch of the grid that is not `SKIPPED` to the plane `result`.

        The ridges grow with the square of `strength`, as if the noise did.
        """
        _add_coded(planes, regions, facts, self.tables, self._rules(self.settings.shrinkage * strength**2), result)

    def add_and_keep(
        self, planes: Planes, regions: np.ndarray, facts: np.ndarray, result: np.ndarray
    ) -> tuple[Listing, Work, Pursuit]:
        """As `add_coded`, and return every patch's work, for training."""
        rules, keep = self._rules(1.0), True
        listing, work, state = _prepared(regions, facts, self.tables, rules, keep)
        work.outputs[...] = 0
        _code(planes, facts, listing, self.tables, rules, keep, np.empty(_CHUNK, np.int64), work, state, result)
        return listing, work, state

    def _rules(self, caution: float) -> _Rules:
        settings, vectors = self.settings, vectors_of(self.settings.atoms)
        return _Rules(settings.patch, self.upsample, vectors, settings.sparsity, settings.threshold**2, float(caution))


@kernel
def _add_coded(
    planes: Planes, regions: np.ndarray, facts: np.ndarray, tables: Tables, rules: _Rules, result: np.ndarray
) -> None:
    keep = np.bool_(False)
    listing, work, state = _prepared(regions, facts, tables, rules, keep)
    _code(planes, facts, listing, tables, rules, keep, np.empty(_CHUNK, np.int64), work, state, result)


@kernel
def _prepared(
    regions: np.ndarray, facts: np.ndarray, tables: Tables, rules: _Rules, keep: bool | np.bool_
) -> tuple[Listing, Work, Pursuit]:
    listing = listed(regions, facts)
    count = len(listing.places)
    atoms, width, some = tables.gram.shape[1], tables.context.shape[1], count if keep else _CHUNK
    work = Work(
        block((count, variable(2), atoms)), block((count, width)), np.empty((some, 2 * atoms + TOLD), np.int16),
        np.empty((some, width), np.int16), np.empty((some, width), np.int16), block((some, 2 * atoms)),
    )  # fmt: skip
    return listing, work, room(some, variable(2), rules.vectors, rules.sparsity)


@inline
def _layer(
    inputs: np.ndarray,
    used: int,
    starts: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    bias: np.ndarray,
    least: float | np.float32,
    result: np.ndarray,
) -> None:
    """Of the first `used` inputs of as many rows as there are `starts`."""
    for n in range(len(starts)):
        starts[n] = n * inputs.shape[1]
    whole_products(inputs, starts, (variable(1), used), weights, units, bias, np.float32(least), result)


@bare
def _code(
    planes: Planes,
    facts: np.ndarray,
    listing: Listing,
    tables: Tables,
    rules: _Rules,
    keep: bool | np.bool_,
    starts: np.ndarray,
    work: Work,
    state: Pursuit,
    result: np.ndarray,
) -> None:
    (ends, places, _), (correlations, encoded, inputs, pooled, mixed, outputs) = listing, work
    analysis, gram, drawn, encoder, context, mixer, decoder, direct = tables
    atoms, width, patch, lowest = gram.shape[1], context.shape[1], rules.patch, np.float32(-np.inf)
    rows, columns, flatness = patch[0] // 2, patch[1] // 2, np.sqrt(patch[0] * patch[1])

    for run in range(len(ends)):
        region, joint = run // 2, run % 2 == 1
        for first in range(ends[run - 1] if run else 0, ends[run], _CHUNK):
            here, at = places[first : min(first + _CHUNK, ends[run])], first if keep else 0
            some, weights, units = starts[: len(here)], analysis.weights[region], analysis.units[region]
            for m in range(1 + joint):
                image = planes.own if m else planes.window
                for i in range(len(here)):
                    some[i] = (here[i, 0] - 1) * rows * (image.strides[0] // 2) + (here[i, 1] - 1) * columns
                whole_products(image, some, patch, weights, units, analysis.bias, lowest, correlations[first:, m])
            describe(here, facts, planes.step, flatness, joint, correlations[first:], inputs[at:])
            used = (1 + joint) * atoms + TOLD
            _layer(inputs[at:], used, some, encoder.weights, encoder.units, encoder.bias[region], 0, encoded[first:])

    for run in range(len(ends)):
        region, joint = run // 2, run % 2 == 1
        for first in range(ends[run - 1] if run else 0, ends[run], _CHUNK):
            here, at = places[first : min(first + _CHUNK, ends[run])], first if keep else 0
            for i in range(len(here)):
                for j in range(AROUND):
                    starts[j] = neighbour(listing, first + i, j) * width
                for k in range(0, width, LANES):
                    even = odd = splat(0)
                    for j in range(AROUND):
                        even, odd = odd + load(context, (j, k)) * load(encoded, (0, starts[j] + k)), even
                    store(pooled, (at + i, k), even + odd)
            some, weights = starts[: len(here)], decoder.weights[: (1 + joint) * atoms // LANES]
            _layer(pooled[at:], width, some, mixer.weights, mixer.units, mixer.bias, 0, mixed[at:])
            _layer(mixed[at:], width, some, weights, decoder.units, decoder.bias[region], lowest, outputs[at:])
            expect(here, facts, direct, rules.caution, joint, correlations[first:], outputs, state, at)
            if joint:
                pursue(state, at, at + len(here), gram[region], rules.least, (0, 1))
            else:
                pursue(state, at, at + len(here), gram[region], rules.least, (0,))
            for i in range(len(here)):
                top, left = (here[i, 0] - 1) * rows, (here[i, 1] - 1) * columns * rules.upsample
                draw(state, at + i, drawn[region], peek(facts, (here[i, 0], here[i, 1], SIGMA)), top, left, result)
