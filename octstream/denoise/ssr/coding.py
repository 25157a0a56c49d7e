"""Joint sparse coding of patches on each layer's dictionary (equations 10 to 13), and putting them back."""

from dataclasses import dataclass

import numpy as np

from octstream.denoise.settings import Coding
from octstream.kernels.jit import bare, inline, kernel, variable
from octstream.kernels.plane import mirror
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, ramp, splat, store
from octstream.model.scan import DARK

_BLOCK = 2 * LANES  # atoms correlated at once
_BATCH = 4  # patches correlated at once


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
    count = -(-(1 + max(len(each.atoms) for each in dictionaries)) // _BLOCK) * _BLOCK
    atoms = np.zeros((len(dictionaries), count, rows * columns))
    drawn = np.zeros((len(dictionaries), count, rows, columns * upsample))
    atoms[:, 0] = drawn[:, 0] = (rows * columns) ** -0.5
    for region, each in enumerate(dictionaries):
        atoms[region, 1 : 1 + len(each.atoms)] = each.atoms
        drawn[region, 1 : 1 + len(each.atoms)] = each.drawn.reshape(-1, rows, columns * upsample)
    drawn *= np.outer(taper(rows, settings.stride[0]), taper(columns * upsample, settings.stride[1] * upsample))
    drawn = np.pad(drawn, ((0, 0), (0, 0), (0, 0), (0, -columns * upsample % LANES)))
    energies = np.full(count, np.inf)
    energies[1 : 1 + len(dictionaries[DARK].atoms)] = (dictionaries[DARK].atoms ** 2).sum(axis=1)
    tables = atoms.mT, atoms @ atoms.mT, drawn, energies
    return Codebook(settings, upsample, *(np.ascontiguousarray(table, np.float32) for table in tables))


def taper(size: int, stride: int) -> np.ndarray:
    window = np.sin(np.pi * (np.arange(size) + 1) / (size + 1))
    return window / np.bincount(np.arange(size) % stride, window)[np.arange(size) % stride]


def add_coded(
    members: np.ndarray,
    variances: np.ndarray,
    thresholds: np.ndarray,
    shares: np.ndarray,
    labels: np.ndarray,
    needed: np.ndarray,
    book: Codebook,
    result: np.ndarray,
) -> None:
    """Code the patches of a stack of planes together, and add their fused estimate to the plane `result`.

    At each place the members' patches are coded on the same few atoms of that region's dictionary (SOMP). A
    coefficient c of member k is shrunk to c · (1 − thresholds[k]² · variances[k] / c²), or to nothing, and the members
    are summed in proportion to `shares`. With thresholds of zero that is the published method. A patch is skipped if
    `needed` is zero at its centre.
    """
    for member in members:
        mirror(member, *book.settings.patch)
    settings, count, atoms = book.settings, len(members), book.analysis.shape[2]
    lefts = np.arange(settings.stride[1] - settings.patch[1], members.shape[2], settings.stride[1])
    starts = np.add.outer(lefts, np.arange(count) * (members.strides[0] // 4)).ravel()
    steps = settings.sparsity + 1
    floats = (np.empty(shape, np.float32) for shape in ((len(starts), atoms), (steps, atoms), steps, count, count))
    work = np.full(len(lefts) + 1, -2), np.zeros(steps, np.int64), *floats
    _code(
        members, variances, np.square(thresholds, dtype=np.float32), shares, labels, needed,
        book.analysis, book.gram, book.synthesis, book.dark_energies,
        settings.patch, settings.stride, book.upsample, lefts, starts, work, result,
    )  # fmt: skip


@inline
def _shrunk(coefficient: np.float32, limit: np.float32) -> np.float32:
    return coefficient - limit / coefficient if coefficient * coefficient > limit else np.float32(0)


@bare
def _correlate(
    members: np.ndarray,
    top: int,
    starts: np.ndarray,
    first: int,
    last: int,
    analysis: np.ndarray,
    patch: tuple[int, int],
    correlations: np.ndarray,
) -> None:
    """The products of patches `first` to `last` of a row with every atom, in each member.

    `starts` says where each patch of each member begins in memory, for a row whose top is 0.
    """
    count, pitch = members.shape[0], members.strides[1] // 4
    end = last * count - 1
    for item in range(first * count, end + 1, _BATCH):
        i0, i1, i2, i3 = item, min(item + 1, end), min(item + 2, end), min(item + 3, end)
        at0, at1 = top * pitch + starts[np.uint64(i0)], top * pitch + starts[np.uint64(i1)]
        at2, at3 = top * pitch + starts[np.uint64(i2)], top * pitch + starts[np.uint64(i3)]
        for atom in range(0, analysis.shape[1], _BLOCK):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0)
            for dz in range(patch[0]):
                for dx in range(patch[1]):
                    a = load(analysis, (dz * patch[1] + dx, atom))
                    b = load(analysis, (dz * patch[1] + dx, atom + LANES))
                    p0, p1 = peek(members, (0, dz, at0 + dx)), peek(members, (0, dz, at1 + dx))
                    p2, p3 = peek(members, (0, dz, at2 + dx)), peek(members, (0, dz, at3 + dx))
                    a0, a1, a2, a3 = a0 + p0 * a, a1 + p1 * a, a2 + p2 * a, a3 + p3 * a
                    b0, b1, b2, b3 = b0 + p0 * b, b1 + p1 * b, b2 + p2 * b, b3 + p3 * b
            for i, a, b in ((i0, a0, b0), (i1, a1, b1), (i2, a2, b2), (i3, a3, b3)):
                store(correlations, (i, atom), a)
                store(correlations, (i, atom + LANES), b)


@inline
def _pursue(
    correlations: np.ndarray,
    at: int,
    gram: np.ndarray,
    limit: np.ndarray,
    share: np.ndarray,
    basis: np.ndarray,
    chosen: np.ndarray,
    code: np.ndarray,
) -> int:
    """SOMP (Tropp et al. 2006) from the correlations in the rows from `at` on, which it uses up.

    Leaves the atoms and their fused coefficients in `chosen` and `code`, after the flat atom, and returns how many.
    Row j of `basis` is every atom's product with the j-th chosen one, made orthonormal to those before it.
    """
    count, atoms = len(limit), gram.shape[1]
    code[0] = 0
    for k in range(count):
        code[0] += share[k] * _shrunk(peek(correlations, (at + k, 0)), limit[k])
    used = 1
    while used < len(code):
        best = where = splat(0)
        for atom in range(0, atoms, LANES):
            score = splat(0)
            for k in range(count):
                c = load(correlations, (at + k, atom))
                score += share[k] * higher(c * c - limit[k], 0)
            score = if_less(ramp() + atom, 1, 0, score)
            best, where = higher(score, best), if_less(best, score, ramp() + atom, where)
        most = largest(best)
        if not most > 0:
            break
        pick = int(largest(if_less(best, most, 0, where)))
        squared = np.float32(1)
        for j in range(1, used):
            squared -= peek(basis, (j, pick)) * peek(basis, (j, pick))
        if squared < 0.01:  # the chosen atoms already span this one
            break
        scale = np.float32(1) / np.sqrt(squared)
        for atom in range(0, atoms, LANES):
            product = load(gram, (pick, atom))
            for j in range(1, used):
                product -= peek(basis, (j, pick)) * load(basis, (j, atom))
            store(basis, (used, atom), product * scale)
        fused = np.float32(0)
        for k in range(count):
            step = peek(correlations, (at + k, pick)) * scale
            fused += share[k] * _shrunk(step, limit[k])
            for atom in range(0, atoms, LANES):
                left = load(correlations, (at + k, atom)) - step * load(basis, (used, atom))
                store(correlations, (at + k, atom), left)
        chosen[used], code[used] = pick, fused
        used += 1
    for j in range(used - 1, 0, -1):
        for later in range(j + 1, used):
            code[j] -= peek(basis, (j, chosen[later])) * code[later]
        code[j] /= peek(basis, (j, chosen[j]))
    return used


@inline
def _nearest(
    correlations: np.ndarray,
    at: int,
    energies: np.ndarray,
    sigma: float,
    share: np.ndarray,
    chosen: np.ndarray,
    code: np.ndarray,
) -> int:
    """As `_pursue`, for a dark patch: its mean, and the sampled atom nearest to the rest. Atoms are in units of σ."""
    code[0] = 0
    for k in range(len(share)):
        code[0] += share[k] * peek(correlations, (at + k, 0))
    best, where = splat(-np.inf), splat(0)
    for atom in range(0, len(energies), LANES):
        score = load(energies, (atom,)) * (-0.5 * sigma)
        for k in range(len(share)):
            score += share[k] * load(correlations, (at + k, atom))
        best, where = higher(score, best), if_less(best, score, ramp() + atom, where)
    chosen[1], code[1] = int(largest(if_less(best, largest(best), 0, where))), sigma
    return 2


@bare
def _code(
    members: np.ndarray,
    variances: np.ndarray,
    thresholds: np.ndarray,
    shares: np.ndarray,
    labels: np.ndarray,
    needed: np.ndarray,
    analysis: np.ndarray,
    gram: np.ndarray,
    synthesis: np.ndarray,
    dark_energies: np.ndarray,
    patch: tuple[int, int],
    stride: tuple[int, int],
    upsample: int,
    lefts: np.ndarray,
    starts: np.ndarray,
    work: tuple[np.ndarray, ...],
    result: np.ndarray,
) -> None:
    count, depth, width = members.shape
    regions, chosen, correlations, basis, code, limit, share = work
    for top in range(stride[0] - patch[0], depth, stride[0]):
        z = min(max(top + patch[0] // 2, 0), depth - 1)
        for p in range(len(lefts)):
            x = min(max(lefts[p] + patch[1] // 2, 0), width - 1)
            regions[p] = int(peek(labels, (z, x))) if peek(needed, (z, x)) > 0 else -1
        first = variable(0)
        for p in range(1, len(lefts) + 1):
            if regions[p] != regions[first]:
                if regions[first] >= 0:
                    _correlate(members, top, starts, first, p, analysis[regions[first]], patch, correlations)
                first = p

        for p in range(len(lefts)):
            region = regions[p]
            if region < 0:
                continue
            x = min(max(lefts[p] + patch[1] // 2, 0), width - 1)
            for k in range(count):
                limit[k], share[k] = thresholds[k] * peek(variances, (k, z, x)), peek(shares, (k, z, x))
            if region == DARK and upsample == 1:
                sigma = np.sqrt(peek(variances, (0, z, x)))
                used = _nearest(correlations, p * count, dark_energies, sigma, share, chosen, code)
            else:
                used = _pursue(correlations, p * count, gram[region], limit, share, basis, chosen, code)
            for dx in range(0, synthesis.shape[3], LANES):
                for dz in range(patch[0]):
                    value = load(result, (top + dz, lefts[p] * upsample + dx))
                    for j in range(used):
                        value += code[j] * load(synthesis, (region, chosen[j], dz, dx))
                    store(result, (top + dz, lefts[p] * upsample + dx), value)


def sparse_codes(patches: np.ndarray, atoms: np.ndarray, sparsity: int) -> np.ndarray:
    """Orthogonal matching pursuit: the (patch, atom) coefficients of each row of `patches`, for training."""
    padded = np.pad(atoms, ((1, -(len(atoms) + 1) % LANES), (0, 0))).astype(np.float32)
    return _sparse_codes(patches.astype(np.float32) @ padded.T, padded @ padded.T, sparsity)[:, 1 : 1 + len(atoms)]


@kernel
def _sparse_codes(correlations: np.ndarray, gram: np.ndarray, sparsity: int) -> np.ndarray:
    codes, basis = np.zeros(correlations.shape, np.float32), np.empty((sparsity + 1, len(gram)), np.float32)
    chosen, code = np.zeros(sparsity + 1, np.int64), np.empty(sparsity + 1, np.float32)
    limit, share = np.zeros(1, np.float32), np.ones(1, np.float32)
    for n in range(len(codes)):
        for j in range(_pursue(correlations, n, gram, limit, share, basis, chosen, code)):
            codes[n, chosen[j]] = code[j]
    return codes
