"""The published coding of a window's patches on each layer's dictionary (equations 10 to 13)."""

from dataclasses import dataclass

import numpy as np

from octstream.denoise.cells import sine_taper
from octstream.denoise.settings import Coding
from octstream.denoise.ssr.pursuit import Pursuit, draw, pursue
from octstream.kernels.jit import bare, variable
from octstream.kernels.plane import mirror
from octstream.kernels.products import products
from octstream.kernels.simd import LANES, peek
from octstream.model.scan import DARK

MEMBERS = 5  # T
_CHUNK = 48  # patches that are coded together


@dataclass(frozen=True)
class Dictionary:
    """One region's atoms, as rows. They have no mean and unit length, but for the dark region's samples."""

    atoms: np.ndarray  # (atom, pixel)
    drawn: np.ndarray  # (atom, pixel of the output's patch): what a unit of each atom is drawn as


@dataclass(frozen=True)
class Codebook:
    """The nine regions' dictionaries as the kernel wants them. Atom 0 of each is the flat patch."""

    settings: Coding
    upsample: int
    analysis: np.ndarray  # (region, pixel, atom)
    gram: np.ndarray  # (region, atom, atom)
    synthesis: np.ndarray  # (region, atom, row, column), tapered so that overlapping patches sum to one
    dark_energies: np.ndarray  # (atom,) squared lengths; infinite for those that no dark patch may take


def codebook(dictionaries: list[Dictionary], settings: Coding, upsample: int) -> Codebook:
    rows, columns = settings.patch
    count = -(-(1 + max(len(each.atoms) for each in dictionaries)) // LANES) * LANES
    atoms = np.zeros((len(dictionaries), count, rows * columns))
    drawn = np.zeros((len(dictionaries), count, rows, columns * upsample))
    atoms[:, 0] = drawn[:, 0] = (rows * columns) ** -0.5
    for region, each in enumerate(dictionaries):
        atoms[region, 1 : 1 + len(each.atoms)] = each.atoms
        drawn[region, 1 : 1 + len(each.atoms)] = each.drawn.reshape(-1, rows, columns * upsample)
    drawn *= np.outer(
        sine_taper(rows, settings.stride[0]), sine_taper(columns * upsample, settings.stride[1] * upsample)
    )
    drawn = np.pad(drawn, ((0, 0), (0, 0), (0, -rows % 4), (0, -columns * upsample % LANES)))
    energies = np.full(count, np.inf)
    energies[1 : 1 + len(dictionaries[DARK].atoms)] = (dictionaries[DARK].atoms ** 2).sum(axis=1)
    tables = atoms.mT, atoms @ atoms.mT, drawn, energies
    return Codebook(settings, upsample, *(np.ascontiguousarray(table, np.float32) for table in tables))


def add_coded(
    members: np.ndarray, shares: np.ndarray, sigma: np.ndarray, labels: np.ndarray, book: Codebook, result: np.ndarray
) -> None:
    """Code the patches of a stack of up to five planes together, and add their fused estimate to the plane `result`.

    At each place the members' patches are coded on the same few atoms of that region's dictionary, and summed in
    proportion to their `shares` at its centre. A dark patch takes the nearest of its samples, which are in `sigma`.
    """
    for member in members:
        mirror(member, *book.settings.patch)
    settings, atoms = book.settings, book.analysis.shape[2]
    state = Pursuit.room(_CHUNK, MEMBERS, atoms, settings.sparsity)
    for array in (state.left, state.odds, state.shares, state.ridge):
        array[...] = 0
    _code(
        members, shares, sigma, labels, book.analysis, book.gram, book.synthesis, book.dark_energies, settings.patch,
        settings.stride, book.upsample, np.empty(_CHUNK, np.int64), state, result,
    )  # fmt: skip


@bare
def _code(
    members: np.ndarray,
    shares: np.ndarray,
    sigma: np.ndarray,
    labels: np.ndarray,
    analysis: np.ndarray,
    gram: np.ndarray,
    synthesis: np.ndarray,
    dark_energies: np.ndarray,
    patch: tuple[int, int],
    stride: tuple[int, int],
    upsample: int,
    starts: np.ndarray,
    state: Pursuit,
    result: np.ndarray,
) -> None:
    (count, depth, width), pitch, one = members.shape, members.strides[1] // 4, np.float32(1)
    for top in range(stride[0] - patch[0], depth, stride[0]):
        z, left = min(max(top + patch[0] // 2, 0), depth - 1), stride[1] - patch[1]
        while left < width:
            region, run = labels[z, min(max(left + patch[1] // 2, 0), width - 1)], 0
            while run < _CHUNK and left < width and labels[z, min(max(left + patch[1] // 2, 0), width - 1)] == region:
                starts[run], left, run = top * pitch + left, left + stride[1], run + 1
            for m in range(count):
                nothing, lowest = state.ridge[0], np.float32(-np.inf)
                products(members[m], starts[:run], patch, analysis[region], nothing, lowest, state.left[:, m])

            sampled = region == DARK and upsample == 1
            for n in range(run):
                corner, mean = starts[n] - top * pitch, np.float32(0)
                x = min(max(corner + patch[1] // 2, 0), width - 1)
                for m in range(count):
                    state.odds[n, m, 1:] = state.shares[n, m, :] = peek(shares, (m, z, x))
                    mean += peek(shares, (m, z, x)) * state.left[n, m, 0]
                state.chosen[n, 0], state.fused[n, 0], state.counts[n] = 0, mean, 1
                draw(state, n, synthesis[region], one, top, corner * upsample, result)
                if sampled:
                    state.chosen[n, 0] = _nearest(state, n, dark_energies, peek(sigma, (z, x)))
                    state.fused[n, 0] = peek(sigma, (z, x))
            if not sampled:
                pursue(state, variable(0), run, gram[region], 0.0, (0, 1, 2, 3, 4))
            for n in range(run):
                draw(state, n, synthesis[region], one, top, (starts[n] - top * pitch) * upsample, result)


@bare
def _nearest(state: Pursuit, n: int, energies: np.ndarray, sigma: float) -> int:
    best, where = -np.inf, 0
    for atom in range(len(energies)):
        score = -0.5 * sigma * energies[atom]
        for m in range(MEMBERS):
            score += state.shares[n, m, atom] * state.left[n, m, atom]
        if score > best:
            best, where = score, atom
    return where


def sparse_codes(patches: np.ndarray, atoms: np.ndarray, sparsity: int) -> np.ndarray:
    """Orthogonal matching pursuit: the (patch, atom) coefficients of each row of `patches`, for training."""
    padded = np.pad(atoms, ((0, -len(atoms) % LANES), (0, 0))).astype(np.float32)
    state = Pursuit.room(len(patches), 1, len(padded), sparsity)
    state.left[:, 0], state.odds[...], state.shares[...], state.ridge[...] = patches @ padded.T, 1, 1, 0
    pursue(state, 0, len(patches), padded @ padded.T, 0.0, (0,))
    codes, (patch, step) = np.zeros((len(patches), len(atoms))), np.nonzero(np.arange(sparsity) < state.counts[:, None])
    codes[patch, state.chosen[patch, step]] = state.fused[patch, step]
    return codes.astype(np.float32)
