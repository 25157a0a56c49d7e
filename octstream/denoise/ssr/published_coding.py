"""The published coding of a window's patches on each layer's dictionary (equations 10 to 13)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from octstream.denoise.cells import sine_taper
from octstream.denoise.settings import Coding
from octstream.denoise.ssr.pursuit import Pursuit, draw, pursue, room, vectors_of
from octstream.kernels.jit import bare, inline, variable
from octstream.kernels.plane import mirror
from octstream.kernels.products import products
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, ramp, splat, store
from octstream.model.scan import DARK

MEMBERS = 5  # T
_CHUNK = 48  # patches that are coded together


@dataclass(frozen=True)
class Dictionary:
    """One region's atoms, as rows. They have no mean and unit length, but for the dark region's samples."""

    atoms: np.ndarray  # (atom, pixel)
    drawn: np.ndarray  # (atom, pixel of the output's patch): what a unit of each atom is drawn as


class _Tables(NamedTuple):
    """What is drawn is tapered, so that overlapping patches sum to one. The plain atoms need no pursuit."""

    analysis: np.ndarray  # (region, pixel, atom)
    gram: np.ndarray  # (region, atom, atom)
    synthesis: np.ndarray  # (region, atom, row, column)
    plain: np.ndarray  # (pixel, atom): the flat patch and then, for denoising, the dark region's samples
    plain_synthesis: np.ndarray  # (atom, row, column)
    energies: np.ndarray  # (atom,) the samples' squared lengths; infinite for the other plain atoms


@dataclass(frozen=True)
class Codebook:
    """The nine regions' dictionaries as the kernel wants them."""

    settings: Coding
    upsample: int
    tables: _Tables


def codebook(dictionaries: list[Dictionary], settings: Coding, upsample: int) -> Codebook:
    (rows, columns), (down, across) = settings.patch, settings.stride
    taper = np.outer(sine_taper(rows, down), sine_taper(columns * upsample, across * upsample))

    def stacked(sets: list[np.ndarray]) -> np.ndarray:
        count = -(-max(map(len, sets)) // LANES) * LANES
        return np.stack([np.pad(each, ((0, count - len(each)), (0, 0))) for each in sets])

    def tapered(sets: list[np.ndarray]) -> np.ndarray:
        patches = stacked(sets).reshape(len(sets), -1, *taper.shape) * taper
        return np.pad(patches, ((0, 0), (0, 0), (0, -rows % 4), (0, -columns * upsample % LANES)))

    flat = np.full((1, taper.size), (rows * columns) ** -0.5)
    samples = dictionaries[DARK].atoms[: None if upsample == 1 else 0]
    atoms, plain = stacked([each.atoms for each in dictionaries]), stacked([np.r_[flat[:, ::upsample], samples]])[0]
    energies = np.full(len(plain), np.inf)
    energies[1 : 1 + len(samples)] = np.square(samples).sum(axis=1)
    drawn = tapered([each.drawn for each in dictionaries]), tapered([plain if upsample == 1 else flat])[0]
    tables = atoms.mT, atoms @ atoms.mT, drawn[0], plain.T, drawn[1], energies
    return Codebook(settings, upsample, _Tables(*(np.ascontiguousarray(table, np.float32) for table in tables)))


def add_coded(
    book: Codebook,
    members: np.ndarray,
    shares: np.ndarray,
    fused: np.ndarray,
    variance: np.ndarray,
    labels: np.ndarray,
    result: np.ndarray,
) -> None:
    """Code the patches of a stack of up to five planes together, and add their fused estimate to the plane `result`.

    At each place the members' patches are coded on the same few atoms of that region's dictionary, and summed in
    proportion to their `shares` at its centre. The mean is that of the patch of `fused`. A dark patch takes the sample
    that is nearest to that one. Samples are in units of the noise's σ.
    """
    settings, tables, planes = book.settings, book.tables, (members, shares, fused, variance, labels, result)
    for each in (*members, fused):
        mirror(each, *settings.patch)
    state = room(_CHUNK, MEMBERS, vectors_of(tables.gram.shape[1]), settings.sparsity)
    for array in (state.left, state.odds, state.shares, state.ridge):
        array[...] = 0
    work = np.empty(_CHUNK, np.int64), np.empty((_CHUNK, tables.plain.shape[1]), np.float32)
    zeros = np.zeros(max(tables.gram.shape[1], tables.plain.shape[1]), np.float32)
    _code(*planes, tables, settings.patch, settings.stride, book.upsample, state, *work, zeros)


@bare
def _code(
    members: np.ndarray,
    shares: np.ndarray,
    fused: np.ndarray,
    variance: np.ndarray,
    labels: np.ndarray,
    result: np.ndarray,
    tables: _Tables,
    patch: tuple[int, int],
    stride: tuple[int, int],
    upsample: int,
    state: Pursuit,
    starts: np.ndarray,
    plain: np.ndarray,
    zeros: np.ndarray,
) -> None:
    (count, depth, width), pitch = members.shape, members.strides[1] // 4
    one, lowest = np.float32(1), np.float32(-np.inf)
    for top in range(stride[0] - patch[0], depth, stride[0]):
        z, left = min(max(top + patch[0] // 2, 0), depth - 1), stride[1] - patch[1]
        while left < width:
            region, run = labels[z, min(max(left + patch[1] // 2, 0), width - 1)], 0
            while run < _CHUNK and left < width and labels[z, min(max(left + patch[1] // 2, 0), width - 1)] == region:
                starts[run], left, run = top * pitch + left, left + stride[1], run + 1
            sampled = region == DARK and upsample == 1
            products(fused, starts[:run], patch, tables.plain, zeros, lowest, plain)
            for n in range(run):
                corner = starts[n] - top * pitch
                x = min(max(corner + patch[1] // 2, 0), width - 1)
                state.chosen[n, 0], state.fused[n, 0], state.counts[n] = 0, plain[n, 0], 1
                draw(state, n, tables.plain_synthesis, one, top, corner * upsample, result)
                if sampled:
                    sigma = np.sqrt(peek(variance, (z, x)))
                    state.chosen[n, 0], state.fused[n, 0] = _nearest(plain, n, tables.energies, sigma), sigma
                    draw(state, n, tables.plain_synthesis, one, top, corner, result)
                    continue
                for m in range(count):
                    for k in range(0, tables.gram.shape[1], LANES):
                        store(state.odds, (n, m, k), peek(shares, (m, z, x)))
                        store(state.shares, (n, m, k), peek(shares, (m, z, x)))
            if not sampled:
                for m in range(count):
                    products(members[m], starts[:run], patch, tables.analysis[region], zeros, lowest, state.left[:, m])
                pursue(state, variable(0), run, tables.gram[region], 0.0, (0, 1, 2, 3, 4))
                for n in range(run):
                    draw(state, n, tables.synthesis[region], one, top, (starts[n] - top * pitch) * upsample, result)


@inline
def _nearest(correlations: np.ndarray, n: int, energies: np.ndarray, sigma: float) -> int:
    best, where = splat(-np.inf), splat(0)
    for k in range(0, len(energies), LANES):
        score = load(correlations, (n, k)) - load(energies, (k,)) * (0.5 * sigma)
        best, where = higher(score, best), if_less(best, score, ramp() + k, where)
    return int(largest(if_less(best, largest(best), 0, where)))


def sparse_codes(patches: np.ndarray, atoms: np.ndarray, sparsity: int) -> np.ndarray:
    """Orthogonal matching pursuit: the (patch, atom) coefficients of each row of `patches`, for training."""
    padded = np.pad(atoms, ((0, -len(atoms) % LANES), (0, 0))).astype(np.float32)
    state = room(len(patches), 1, vectors_of(len(padded)), sparsity)
    state.left[:, 0], state.odds[...], state.shares[...], state.ridge[...] = patches @ padded.T, 1, 1, 0
    pursue(state, 0, len(patches), padded @ padded.T, 0.0, (0,))
    codes, (patch, step) = np.zeros((len(patches), len(atoms))), np.nonzero(np.arange(sparsity) < state.counts[:, None])
    codes[patch, state.chosen[patch, step]] = state.fused[patch, step]
    return codes.astype(np.float32)
