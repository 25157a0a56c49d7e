"""The learned coder: each region's atoms, and the small network that says how much to expect of each in a patch.

A patch has two members, the window's mean and the slice's departure from it. The network sees the sizes of both's
correlations with the atoms, in this patch and the eight around it. For each atom it gives the ridge, which steers the
pursuit's choice and shrinks the coefficient, and the share of the slice's departure that is real.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from octstream.denoise.cells import tapered
from octstream.denoise.settings import Learned
from octstream.denoise.ssr.pursuit import Pursuit, draw, pursue
from octstream.kernels.jit import bare, inline, kernel
from octstream.kernels.products import products
from octstream.kernels.simd import LANES, higher, if_less, load, poke, splat, store
from octstream.model.scan import REGIONS

# A patch's facts: first those that the network is told, then σ of the window's mean, its ratio to that of one frame,
# and the two members' means.
TOLD = 6
SIGMA, SHARE, MEAN, OWN = range(TOLD, TOLD + 4)
FACTS = TOLD + 4
SKIPPED = len(REGIONS)  # in place of the region of a patch that is not coded
SQUEEZE = 8.0  # the network sees a correlation of t σ as t / (8 + |t|)
_CHUNK = 48  # patches whose work stays in the nearest caches


def array_shapes(settings: Learned, upsample: int) -> dict[str, tuple[int, ...]]:
    regions, atoms, width, (rows, columns) = len(REGIONS), settings.atoms, settings.network, settings.patch
    return {
        "atoms": (regions, atoms, rows, columns),
        "drawn": (regions, atoms, rows, columns * upsample),
        "encoder": (2 * atoms + TOLD, width),
        "encoder_bias": (regions, width),
        "context": (9, width),
        "mixer": (width, width),
        "mixer_bias": (width,),
        "decoder": (width, 2 * atoms),
        "decoder_bias": (regions, 2 * atoms),
        "direct": (2 * atoms,),
    }


class Tables(NamedTuple):
    """The arrays as the kernel wants them."""

    analysis: np.ndarray  # (region, pixel, atom)
    gram: np.ndarray  # (region, atom, atom)
    drawn: np.ndarray  # (region, atom, row, column), tapered
    nothing: np.ndarray  # (atom,) zeros
    encoder: np.ndarray
    encoder_bias: np.ndarray
    context: np.ndarray
    mixer: np.ndarray
    mixer_bias: np.ndarray
    decoder: np.ndarray
    decoder_bias: np.ndarray
    direct: np.ndarray


class Listing(NamedTuple):
    """The patches that are coded, region by region."""

    ends: np.ndarray  # of each region's run
    places: np.ndarray  # (patch, 2) in the grid
    around: np.ndarray  # (patch, 9): the patches of its 3×3 block, with itself in place of any that is not coded


class Work(NamedTuple):
    """What is worked out for each patch. All but the first two need room for one chunk only, unless they are kept."""

    correlations: np.ndarray  # (patch, member, atom), in σ
    encoded: np.ndarray
    inputs: np.ndarray
    pooled: np.ndarray
    mixed: np.ndarray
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
        tables = (
            atoms.mT,
            atoms @ atoms.mT,
            drawn,
            np.zeros(settings.atoms),
            *(arrays[name] for name in Tables._fields[4:]),
        )
        return cls(settings, upsample, Tables(*map(_aligned, tables)))

    def add_coded(
        self,
        own: np.ndarray,
        window: np.ndarray,
        regions: np.ndarray,
        facts: np.ndarray,
        result: np.ndarray,
        strength: float = 1.0,
        *,
        keep: bool = False,
    ) -> tuple[Listing, Work, Pursuit]:
        """Add the code of each patch of the grid that is not `SKIPPED` to the plane `result`.

        `own` and `window` are mirrored planes, and the same one for a lone slice. With `keep`, what is returned holds
        every patch's work, for training. The ridges grow with the square of `strength`, as if the noise did.
        """
        settings, listing = self.settings, Listing(*_listed(regions))
        count, atoms, width = len(listing.places), settings.atoms, settings.network
        room = count if keep else _CHUNK
        shapes = (count, 2, atoms), (count, width), (room, 2 * atoms + TOLD), (room, width), (room, width)
        work = Work(*(np.empty(shape, np.float32) for shape in (*shapes, (room, 2 * atoms))))
        state = Pursuit.room(room, 2, atoms, settings.sparsity)
        _code(
            own, window, facts, listing, self.tables, settings.patch, self.upsample, settings.threshold**2,
            np.float32(strength**2), 1 if window is own else 2, keep, np.empty(_CHUNK, np.int64), work, state,
            result,
        )  # fmt: skip
        return listing, work, state


def _aligned(table: np.ndarray) -> np.ndarray:
    """A float32 copy whose vectors do not straddle cache lines."""
    buffer = np.empty(table.size + LANES, np.float32)
    copy = buffer[-buffer.ctypes.data % 64 // 4 :][: table.size].reshape(table.shape)
    copy[...] = table
    return copy


@kernel
def _listed(regions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = regions.shape
    counts = np.zeros(SKIPPED + 2, np.int64)
    for each in regions.ravel():
        counts[each + 1] += 1
    next_ = np.cumsum(counts)
    places, numbers = np.empty((next_[SKIPPED], 2), np.int64), np.full((rows + 2, columns + 2), -1, np.int32)
    for i in range(rows):
        for j in range(columns):
            if regions[i, j] != SKIPPED:
                n = next_[regions[i, j]]
                places[n, 0], places[n, 1], numbers[i + 1, j + 1] = i, j, n
                next_[regions[i, j]] += 1
    around = np.empty((len(places), 9), np.uint32)
    for own in range(len(places)):
        for k in range(9):
            other = numbers[np.uint64(places[own, 0] + k // 3), np.uint64(places[own, 1] + k % 3)]
            around[own, k] = own if other < 0 else other
    return next_[:SKIPPED], places, around


@inline
def _size(value: np.ndarray) -> np.ndarray:
    return higher(value, 0 - value)


@inline
def _layer(
    inputs: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    least: float | np.float32,
    result: np.ndarray,
) -> None:
    for n in range(len(starts)):
        starts[n] = n * inputs.shape[1]
    products(inputs, starts, (np.int64(1), len(weights)), weights, bias, np.float32(least), result)


@inline
def _describe(correlations: np.ndarray, facts: np.ndarray, pixels: int, members: int, inputs: np.ndarray) -> None:
    """Turn a patch's products with the atoms into its members', in σ, and fill the network's inputs."""
    atoms, unit = correlations.shape[1], np.float32(1) / facts[SIGMA]
    for k in range(0, atoms, LANES):
        mean = load(correlations, (0, k)) * unit
        store(correlations, (0, k), mean)
        store(correlations, (1, k), load(correlations, (1, k)) * unit - mean if members > 1 else splat(0))
    # The flat atom codes only what the level that is already drawn lacks.
    poke(correlations, (0, 0), facts[MEAN] * unit * np.sqrt(np.float32(pixels)))
    poke(correlations, (1, 0), facts[OWN] * unit * np.sqrt(np.float32(pixels)))
    for k in range(TOLD):
        inputs[2 * atoms + k] = facts[k]


@bare
def _code(
    own: np.ndarray,
    window: np.ndarray,
    facts: np.ndarray,
    listing: Listing,
    tables: Tables,
    patch: tuple[int, int],
    upsample: int,
    least: float,
    caution: np.float32,
    members: int,
    keep: bool,
    starts: np.ndarray,
    work: Work,
    state: Pursuit,
    result: np.ndarray,
) -> None:
    (ends, places, around), atoms, rows, columns = listing, len(tables.nothing), patch[0] // 2, patch[1] // 2
    correlations, encoded, inputs, pooled, mixed, outputs = work
    nothing, lowest = tables.nothing, np.float32(-np.inf)

    for region in range(len(ends)):
        for first in range(ends[region - 1] if region else 0, ends[region], _CHUNK):
            count, at = min(_CHUNK, ends[region] - first), first * keep
            for m in range(members):
                image = own if m else window
                for i in range(count):
                    top, left = (places[first + i, 0] - 1) * rows, (places[first + i, 1] - 1) * columns
                    starts[i] = top * (image.strides[0] // 4) + left
                products(
                    image, starts[:count], patch, tables.analysis[region], nothing, lowest, correlations[first:, m]
                )
            for i in range(count):
                told = facts[places[first + i, 0], places[first + i, 1]]
                _describe(correlations[first + i], told, patch[0] * patch[1], members, inputs[at + i])
            for i in range(count):
                share = facts[places[first + i, 0], places[first + i, 1], SHARE]
                for k in range(0, atoms, LANES):
                    mean, part = load(correlations, (first + i, 0, k)), _size(load(correlations, (first + i, 1, k)))
                    store(inputs, (at + i, k), _size(mean) / (SQUEEZE + _size(mean)))
                    store(inputs, (at + i, atoms + k), part * share / (SQUEEZE + part * share))
            _layer(inputs[at:], starts[:count], tables.encoder, tables.encoder_bias[region], 0, encoded[first:])

    for region in range(len(ends)):
        for first in range(ends[region - 1] if region else 0, ends[region], _CHUNK):
            count, at = min(_CHUNK, ends[region] - first), first * keep
            for i in range(count):
                for k in range(0, encoded.shape[1], LANES):
                    value = splat(0)
                    for j in range(9):
                        value += load(tables.context, (j, k)) * load(encoded, (around[np.uint64(first + i), j], k))
                    store(pooled, (at + i, k), value)
            _layer(pooled[at:], starts[:count], tables.mixer, tables.mixer_bias, 0, mixed[at:])
            _layer(mixed[at:], starts[:count], tables.decoder, tables.decoder_bias[region], lowest, outputs[at:])
            for i in range(count):
                n, share = at + i, facts[places[first + i, 0], places[first + i, 1], SHARE]
                for k in range(0, atoms, LANES):
                    mean, part = load(correlations, (first + i, 0, k)), load(correlations, (first + i, 1, k))
                    z = load(outputs, (n, k)) + load(tables.direct, (k,)) * _size(mean) / (SQUEEZE + _size(mean))
                    grown = (1 + _size(z)) * (1 + _size(z))
                    ridge = if_less(z, 0, grown, 1 / grown) * caution
                    kept = 1 / (1 + ridge)  # of a lone atom's coefficient
                    store(outputs, (n, k), z)
                    store(state.ridge, (n, k), ridge)
                    store(state.left, (n, 0, k), mean)
                    store(state.odds, (n, 0, k), kept * kept)
                    store(state.shares, (n, 0, k), 1)
                    if members > 1:
                        size = _size(part) * share
                        z = load(outputs, (n, atoms + k)) + load(tables.direct, (atoms + k,)) * size / (SQUEEZE + size)
                        real = 0.5 + 0.55 * z / (1 + _size(z))
                        store(outputs, (n, atoms + k), z)
                        store(state.left, (n, 1, k), part)
                        store(state.odds, (n, 1, k), kept * kept * real * real)
                        store(state.shares, (n, 1, k), real)
            if members > 1:
                pursue(state, at, at + count, tables.gram[region], least, (0, 1))
            else:
                pursue(state, at, at + count, tables.gram[region], least, (0,))
            for i in range(count):
                z, x = places[first + i, 0], places[first + i, 1]
                top, left = (z - 1) * rows, (x - 1) * columns * upsample
                draw(state, at + i, tables.drawn[region], facts[z, x, SIGMA], top, left, result)
