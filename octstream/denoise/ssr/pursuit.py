"""Simultaneous orthogonal matching pursuit (SOMP: Tropp, Gilbert and Strauss 2006), with a prior on each atom.

The members of a patch share their atoms. Each step takes the atom whose weighted correlations with what is left of all
the members are greatest, and refits every member on the atoms so far. With G their Gram matrix and λ the prior's ridge,
a member's code is (G + diag λ)⁻¹ times its correlations; with λ = 0 that is equation 10 of the SSR paper.
Only correlations are needed, and no pixels (Batch-OMP: Rubinstein, Zibulevsky and Elad 2008).
"""

from typing import NamedTuple

import numpy as np

from octstream.kernels.jit import bare
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, poke, ramp, splat, store

_SPANNED = 0.01  # of an atom's squared length: with less left, it adds nothing but rounding error


class Pursuit(NamedTuple):
    """The state of some patches' pursuits. The first four are filled before it starts, and `left` and `odds` spoilt."""

    left: np.ndarray  # (patch, member, atom): correlations with what is not yet coded
    odds: np.ndarray  # (patch, member, atom): what a squared correlation counts for in the choice
    shares: np.ndarray  # (patch, member, atom): what a coefficient counts for in the fused code
    ridge: np.ndarray  # (patch, atom)
    basis: np.ndarray  # (patch, step, atom): each atom's product with the chosen one, made orthonormal to the earlier
    scales: np.ndarray  # (patch, step): 1 over the diagonal of the Cholesky factor
    codes: np.ndarray  # (patch, member, step)
    fused: np.ndarray  # (patch, step)
    chosen: np.ndarray  # (patch, step)
    counts: np.ndarray  # (patch,) steps taken
    going: np.ndarray  # (patch,) room for the list of those that have not stopped

    @classmethod
    def room(cls, patches: int, members: int, atoms: int, steps: int) -> "Pursuit":
        shapes = *[(members, atoms)] * 3, (atoms,), (steps, atoms), (steps,), (members, steps), (steps,)
        floats = (np.empty((patches, *shape), np.float32) for shape in shapes)
        return cls(*floats, *(np.empty((patches, *shape), np.uint32) for shape in ((steps,), (), ())))


@bare
def pursue(state: Pursuit, first: int, last: int, gram: np.ndarray, least: float, members: tuple) -> None:
    """Code the patches from `first` up to `last`. Each stops when no atom scores over `least`, or it has no more room.

    `members` are their numbers, as a tuple so that the loops over them unroll. The atoms fill whole vectors.
    All patches take each step together, since one step is a chain of waits that the processor can overlap with others'.
    """
    left, odds, shares, ridge, basis, scales, codes, fused, chosen, counts, going = state
    active = np.uint64(last - first)
    for i in range(active):
        going[i], counts[first + i] = first + i, 0
    for step in range(chosen.shape[1]):
        kept = np.uint64(0)
        for i in range(active):
            n, best, where = going[i], splat(0), splat(0)
            for k in range(0, len(gram), LANES):
                score = splat(0)
                for m in members:
                    score += load(odds, (n, m, k)) * load(left, (n, m, k)) * load(left, (n, m, k))
                best, where = higher(score, best), if_less(best, score, ramp() + k, where)
            most = largest(best)
            chosen[n, np.uint64(step)], going[kept] = np.int32(largest(if_less(best, most, 0, where))), n
            kept += np.uint64(most > least)
        active = kept
        for i in range(active):
            n = going[i]
            pick = chosen[n, np.uint64(step)]
            squared = peek(gram, (pick, pick)) + peek(ridge, (n, pick))
            for j in range(step):
                squared -= peek(basis, (n, j, pick)) * peek(basis, (n, j, pick))
            scale = np.float32(squared > _SPANNED) / np.sqrt(max(squared, np.float32(_SPANNED)))
            poke(scales, (n, step), scale)
            counts[n] = step + 1
            for m in members:
                poke(codes, (n, m, step), peek(left, (n, m, pick)) * scale)
                poke(odds, (n, m, pick), 0)
        for i in range(active):
            n = going[i]
            pick = chosen[n, np.uint64(step)]
            for k in range(0, len(gram), LANES):
                product = load(gram, (pick, k))
                for j in range(step):
                    product -= peek(basis, (n, j, pick)) * load(basis, (n, j, k))
                product *= peek(scales, (n, step))
                store(basis, (n, step, k), product)
                for m in members:
                    store(left, (n, m, k), load(left, (n, m, k)) - peek(codes, (n, m, step)) * product)

    for n in range(first, last):
        for step in range(np.int64(counts[np.uint64(n)]) - 1, -1, -1):
            pick, sum_ = chosen[np.uint64(n), np.uint64(step)], np.float32(0)
            for m in members:
                poke(codes, (n, m, step), peek(codes, (n, m, step)) * peek(scales, (n, step)))
                sum_ += peek(shares, (n, m, pick)) * peek(codes, (n, m, step))
            poke(fused, (n, step), sum_)
            for j in range(step):
                for m in members:
                    poke(
                        codes, (n, m, j), peek(codes, (n, m, j)) - peek(basis, (n, j, pick)) * peek(codes, (n, m, step))
                    )


@bare
def draw(
    state: Pursuit, n: int, drawn: np.ndarray, gain: float | np.float32, top: int, left: int, result: np.ndarray
) -> None:
    """Add `gain` times patch n's fused code of the (atom, row, column) atoms to a plane. Rows come in fours."""
    for x in range(0, drawn.shape[2], LANES):
        for z in range(0, drawn.shape[1], 4):
            a = b = c = d = splat(0)
            for step in range(state.counts[np.uint64(n)]):
                atom, code = state.chosen[np.uint64(n), np.uint64(step)], peek(state.fused, (n, step))
                a, b = a + code * load(drawn, (atom, z, x)), b + code * load(drawn, (atom, z + 1, x))
                c, d = c + code * load(drawn, (atom, z + 2, x)), d + code * load(drawn, (atom, z + 3, x))
            for row, value in ((top + z, a), (top + z + 1, b), (top + z + 2, c), (top + z + 3, d)):
                store(result, (row, left + x), load(result, (row, left + x)) + value * gain)
