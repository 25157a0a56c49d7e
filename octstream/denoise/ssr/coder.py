"""The learned coder: each region's atoms, and the small network that says how much to expect of each in a patch.

A joint patch has two members, the window's mean and the slice's departure from it; any other has the first alone. The
network sees the sizes of their correlations with the atoms, in this patch and the eight around it. For each atom it
gives the ridge, which steers the pursuit's choice and shrinks the coefficient, and the share of the slice's departure
that is real.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from octstream.denoise.cells import tapered
from octstream.denoise.settings import Learned
from octstream.denoise.ssr.pursuit import Pursuit, draw, pursue, room, vectors_of
from octstream.kernels.jit import bare, inline, kernel, variable
from octstream.kernels.plane import aligned, block
from octstream.kernels.simd import LANES, if_less, load, magnitude, peek, ramp, splat, store
from octstream.kernels.whole_products import whole, whole_products
from octstream.model.scan import REGIONS

# A patch's facts: first those that the network is told, then σ of the window's mean, its ratio to that of one frame,
# the two members' means, 1 if it is joint, and the factor on its atoms' scores. They fill a vector.
TOLD = 6
SIGMA, SHARE, MEAN, OWN, JOINT, WORTH = range(TOLD, TOLD + 6)
FACTS = LANES
SKIPPED = len(REGIONS)  # in place of the region of a patch that is not coded
SQUEEZE = 8.0  # the network sees a correlation of t σ as t / (8 + |t|)
INPUT_ONE, HIDDEN_ONE = 2.0**14, 2.0**10  # 1 as an int16, in the network's inputs and in its hidden layers
AROUND = 9  # the patches of a 3×3 block
_CHUNK = 48  # patches whose work stays in the nearest caches


def array_shapes(settings: Learned, upsample: int) -> dict[str, tuple[int, ...]]:
    regions, atoms, width, (rows, columns) = len(REGIONS), settings.atoms, settings.network, settings.patch
    return {
        "atoms": (regions, atoms, rows, columns),
        "drawn": (regions, atoms, rows, columns * upsample),
        "encoder": (2 * atoms + TOLD, width),
        "encoder_bias": (regions, width),
        "context": (AROUND, width),
        "mixer": (width, width),
        "mixer_bias": (width,),
        "decoder": (width, 2 * atoms),
        "decoder_bias": (regions, 2 * atoms),
        "direct": (2 * atoms,),
    }


class Planes(NamedTuple):
    """Mirrored int16 planes, in which 1 is worth `step`. For a lone slice they are the same one."""

    own: np.ndarray
    window: np.ndarray
    step: float


class _Rules(NamedTuple):
    patch: tuple[int, int]
    upsample: int
    vectors: tuple[int, ...]  # of the atoms
    sparsity: int
    least: float  # the score at which a pursuit stops
    caution: float  # the factor on the ridges


class Layer(NamedTuple):
    """The arguments of `whole_products`."""

    weights: np.ndarray
    units: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, bias: np.ndarray) -> "Layer":
        pairs, units = whole(weights)
        return cls(pairs, aligned(units), aligned(bias))


class Tables(NamedTuple):
    """The arrays as the kernel wants them."""

    analysis: Layer  # for each region
    gram: np.ndarray  # (region, atom, atom)
    drawn: np.ndarray  # (region, atom, row, column), tapered
    encoder: Layer
    context: np.ndarray
    mixer: Layer
    decoder: Layer
    direct: np.ndarray


class Listing(NamedTuple):
    """The patches that are coded, in runs: for each region those with one member, and then the joint ones."""

    ends: np.ndarray  # of each run
    places: np.ndarray  # (patch, 2) in the grid
    numbers: np.ndarray  # of the patch at each place of the grid, which has one more all round; −1 if it is not coded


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
        atoms, drawn = arrays["atoms"].reshape(len(REGIONS), settings.atoms, -1), arrays["drawn"]
        atoms = atoms - atoms.mean(axis=2, keepdims=True) * (np.arange(settings.atoms) > 0)[:, None]  # exactly
        drawn = drawn * np.outer(*map(tapered, drawn.shape[2:])).astype(np.float32)
        drawn = np.pad(drawn, ((0, 0), (0, 0), (0, -drawn.shape[2] % 4), (0, -drawn.shape[3] % LANES)))
        tables = Tables(
            Layer.of(atoms.mT, np.zeros(settings.atoms)),
            aligned(atoms @ atoms.mT),
            aligned(drawn),
            Layer.of(np.roll(arrays["encoder"], TOLD, axis=0) / INPUT_ONE, arrays["encoder_bias"]),
            aligned(arrays["context"] * HIDDEN_ONE),
            Layer.of(arrays["mixer"], arrays["mixer_bias"] * HIDDEN_ONE),
            Layer.of(arrays["decoder"] / HIDDEN_ONE, arrays["decoder_bias"]),
            aligned(arrays["direct"]),
        )
        return cls(settings, upsample, tables)

    def add_coded(
        self, planes: Planes, regions: np.ndarray, facts: np.ndarray, result: np.ndarray, strength: float = 1.0
    ) -> None:
        """Add the code of each patch of the grid that is not `SKIPPED` to the plane `result`.

        The ridges grow with the square of `strength`, as if the noise did.
        """
        _add_coded(planes, regions, facts, self.tables, self._rules(strength), result)

    def add_and_keep(
        self, planes: Planes, regions: np.ndarray, facts: np.ndarray, result: np.ndarray
    ) -> tuple[Listing, Work, Pursuit]:
        """As `add_coded`, and return every patch's work, for training."""
        rules, keep = self._rules(1.0), True
        listing, work, state = _prepared(regions, facts, self.tables, rules, keep)
        work.outputs[...] = 0
        _code(planes, facts, listing, self.tables, rules, keep, np.empty(_CHUNK, np.int64), work, state, result)
        return listing, work, state

    def _rules(self, strength: float) -> _Rules:
        settings, vectors = self.settings, vectors_of(self.settings.atoms)
        return _Rules(
            settings.patch, self.upsample, vectors, settings.sparsity, settings.threshold**2, float(strength) ** 2
        )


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
    rows, columns = regions.shape
    found, count, sizes = np.empty((rows * columns, 3), np.int32), 0, np.zeros(2 * SKIPPED + 1, np.int64)
    for i in range(rows):
        for j in range(columns):
            if regions[i, j] != SKIPPED:
                run = 2 * regions[i, j] + (facts[i, j, JOINT] > 0)
                found[count, 0], found[count, 1], found[count, 2] = i, j, run
                count += 1
                sizes[run + 1] += 1
    next_, places = np.cumsum(sizes), np.empty((count, 2), np.int64)
    numbers = np.full((rows + 2, columns + 2), -1, np.int32)
    for k in range(count):
        i, j, n = found[k, 0], found[k, 1], next_[found[k, 2]]
        places[n, 0], places[n, 1], numbers[i + 1, j + 1], next_[found[k, 2]] = i, j, n, n + 1

    atoms, width, some = tables.gram.shape[1], tables.context.shape[1], count if keep else _CHUNK
    work = Work(
        block((count, variable(2), atoms)), block((count, width)), np.empty((some, 2 * atoms + TOLD), np.int16),
        np.empty((some, width), np.int16), np.empty((some, width), np.int16), block((some, 2 * atoms)),
    )  # fmt: skip
    return Listing(next_[:-1], places, numbers), work, room(some, variable(2), rules.vectors, rules.sparsity)


@inline
def _squeezed(value: np.ndarray) -> np.ndarray:
    return magnitude(value) / (SQUEEZE + magnitude(value))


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


@inline
def neighbour(listing: Listing, n: int, k: int) -> int:
    """The patch at place k of patch n's block, or n itself if that one is not coded."""
    i, j = listing.places[np.uint64(n), 0] + k // 3, listing.places[np.uint64(n), 1] + k % 3
    other = listing.numbers[np.uint64(i), np.uint64(j)]
    return n if other < 0 else other


@bare
def _describe(
    places: np.ndarray,
    facts: np.ndarray,
    step: float,
    flatness: float,
    joint: bool,
    correlations: np.ndarray,
    inputs: np.ndarray,
) -> None:
    """Turn some patches' products with the atoms into their members', in σ, and fill the network's inputs."""
    atoms = correlations.shape[2]
    for n in range(len(places)):
        i, j = places[n, 0], places[n, 1]
        unit, share = np.float32(1) / peek(facts, (i, j, SIGMA)), peek(facts, (i, j, SHARE))
        store(inputs, (n, 0), load(facts, (i, j, 0)) * INPUT_ONE)
        # The flat atom, whose pixels are 1 over `flatness`, codes only what the level that is already drawn lacks.
        flat, own = peek(facts, (i, j, MEAN)) * np.float32(flatness), peek(facts, (i, j, OWN)) * np.float32(flatness)
        for k in range(0, atoms, LANES):
            products, part = load(correlations, (n, 0, k)), splat(0)
            mean = if_less(ramp() + k, 1, flat, products * step) * unit
            if joint:
                part = if_less(ramp() + k, 1, own, (load(correlations, (n, 1, k)) - products) * step) * unit
            store(correlations, (n, 0, k), mean)
            store(correlations, (n, 1, k), part)
            store(inputs, (n, TOLD + k), _squeezed(mean) * INPUT_ONE)
            store(inputs, (n, TOLD + atoms + k), _squeezed(part * share) * INPUT_ONE if joint else part)


@bare
def _expect(
    places: np.ndarray,
    facts: np.ndarray,
    direct: np.ndarray,
    caution: float,
    joint: bool,
    correlations: np.ndarray,
    outputs: np.ndarray,
    state: Pursuit,
    first: int,
) -> None:
    """Start some patches' pursuits, from `first` on in the state, with what the network's outputs expect of them."""
    atoms = correlations.shape[2]
    for i in range(len(places)):
        n, told = first + i, facts[places[i, 0], places[i, 1]]
        share, worth = told[SHARE], told[WORTH]
        for k in range(0, atoms, LANES):
            mean = load(correlations, (i, 0, k))
            z = load(outputs, (n, k)) + load(direct, (k,)) * _squeezed(mean)
            grown = (1 + magnitude(z)) * (1 + magnitude(z))
            ridge = if_less(z, 0, grown, 1 / grown) * caution
            odds = worth / ((1 + ridge) * (1 + ridge))  # a lone atom keeps 1 / (1 + ridge) of its coefficient
            store(outputs, (n, k), z)
            store(state.ridge, (n, k), ridge)
            store(state.left, (n, 0, k), mean)
            store(state.odds, (n, 0, k), odds)
            store(state.shares, (n, 0, k), 1)
            if joint:
                part = load(correlations, (i, 1, k))
                z = load(outputs, (n, atoms + k)) + load(direct, (atoms + k,)) * _squeezed(part * share)
                real = 0.5 + 0.55 * z / (1 + magnitude(z))
                store(outputs, (n, atoms + k), z)
                store(state.left, (n, 1, k), part)
                store(state.odds, (n, 1, k), odds * real * real)
                store(state.shares, (n, 1, k), real)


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
            _describe(here, facts, planes.step, flatness, joint, correlations[first:], inputs[at:])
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
            _expect(here, facts, direct, rules.caution, joint, correlations[first:], outputs, state, at)
            if joint:
                pursue(state, at, at + len(here), gram[region], rules.least, (0, 1))
            else:
                pursue(state, at, at + len(here), gram[region], rules.least, (0,))
            for i in range(len(here)):
                top, left = (here[i, 0] - 1) * rows, (here[i, 1] - 1) * columns * rules.upsample
                draw(state, at + i, drawn[region], peek(facts, (here[i, 0], here[i, 1], SIGMA)), top, left, result)
