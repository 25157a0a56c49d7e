"""Simultaneous orthogonal matching pursuit (SOMP: Tropp, Gilbert and Strauss 2006), with a prior on each atom.

The members of a patch share their atoms. Each step takes the atom whose weighted correlations with what is left of all
the members are greatest, and refits every member on the atoms so far. With G their Gram matrix and λ the prior's ridge,
a member's code is (G + diag λ)⁻¹ times its correlations; with λ = 0 that is equation 10 of the SSR paper.
Only correlations are needed, and no pixels (Batch-OMP: Rubinstein, Zibulevsky and Elad 2008). What is left of a chosen
atom's correlation is λ times its code, which saves solving for it, so λ is never quite 0.
"""

from typing import NamedTuple

import numpy as np

from octstream.kernels.jit import bare, inline, kernel
from octstream.kernels.plane import block
from octstream.kernels.simd import LANES, higher, largest, load, peek, poke, registers, splat, store, tagged

# Shares of an atom's squared length: its least ridge, and the least that it adds to the atoms before it.
_LEAST_RIDGE, _SPANNED = np.float32(5e-4), np.float32(0.01)
_TOGETHER = 16  # patches, whose state stays in the nearest cache
# A patch's state is one run of memory, in rows that are as long as there are atoms. First come the ridges, then the
# latest step's scale and moves, then three rows for each member, and then the basis.
_MOVES, _LEFT, _ODDS, _SHARES, _EACH = 1, 2, 3, 4, 3


class Pursuit(NamedTuple):
    """The state of some patches' pursuits. The first four are filled before it starts, and all but `shares` change."""

    left: np.ndarray  # (patch, member, atom): correlations with what is not yet coded
    odds: np.ndarray  # (patch, member, atom): what a squared correlation counts for in the choice
    shares: np.ndarray  # (patch, member, atom): what a coefficient counts for in the fused code
    ridge: np.ndarray  # (patch, atom)
    basis: np.ndarray  # (patch, step, atom): each atom's product with the chosen one, made orthonormal to the earlier
    fused: np.ndarray  # (patch, step)
    chosen: np.ndarray  # (patch, step), with room for one more
    counts: np.ndarray  # (patch,) steps taken
    going: np.ndarray  # (patch,) room for the list of those that have not stopped
    vectors: tuple[int, ...]  # as many items as the atoms fill vectors: a tuple's length is known when compiling


def vectors_of(atoms: int) -> tuple[int, ...]:
    """There may be up to 256 atoms, in whole vectors."""
    return (0,) * (atoms // LANES)


@kernel
def room(patches: int, members: int, vectors: tuple[int, ...], steps: int) -> Pursuit:
    """A state with nothing in it."""
    end = _LEFT + _EACH * members
    rows = block((patches, (end + steps) | 1, LANES * len(vectors)))  # odd, so that patches spread over the cache
    return Pursuit(
        rows[:, _LEFT:end:_EACH], rows[:, _ODDS:end:_EACH], rows[:, _SHARES:end:_EACH], rows[:, 0], rows[:, end:],
        block((patches, steps)), np.empty((patches, steps + 1), np.uint32), np.empty(patches, np.uint32),
        np.empty(patches, np.uint32), vectors,
    )  # fmt: skip


@inline
def _choose(state: Pursuit, active: np.uint64, step: int, least: float) -> np.uint64:
    """Read the atom from the best tagged score of each patch that is going, and drop those that stop."""
    kept = np.uint64(0)
    for i in range(active):
        n = state.going[i]
        bits = state.chosen[n, np.uint64(step)]
        state.chosen[n, np.uint64(step)], state.going[kept], state.counts[n] = bits & 255, n, step
        kept += np.uint64(np.uint32(bits >> 8 << 8).view(np.float32) > np.float32(least))
    return kept


@bare
def pursue(state: Pursuit, first: int, last: int, gram: np.ndarray, least: float, members: tuple) -> None:
    """Code the patches from `first` up to `last`. Each stops when no atom scores over `least`, or it has no more room.

    `members` has an item for each, so that the loops over them unroll.
    Some patches take each step together, since a step is a chain of waits that the processor can overlap with others'.
    """
    rows, chosen, going, atoms = state.ridge, state.chosen, state.going, LANES * len(state.vectors)
    moves, left, odds, each = _MOVES * atoms, _LEFT * atoms, _ODDS * atoms, _EACH * atoms
    basis, product = left + each * state.left.shape[1], registers(state.vectors)
    for start in range(first, last, _TOGETHER):
        active, some = np.uint64(0), range(np.uint64(start), np.uint64(min(start + _TOGETHER, last)))
        for n in some:
            best = splat(0)
            for k in range(0, atoms, LANES):
                score = splat(0)
                for m in range(len(members)):
                    rest = load(rows, (n, left + m * each + k))
                    score += load(rows, (n, odds + m * each + k)) * rest * rest
                best = higher(tagged(score, k), best)
            chosen[n, 0], going[active] = np.float32(largest(best)).view(np.uint32), n
            active += np.uint64(1)
        active = _choose(state, active, 0, least)

        for step in range(state.fused.shape[1]):
            for i in range(active):
                n = going[i]
                pick = np.int64(chosen[n, np.uint64(step)])
                length = squared = peek(gram, (pick, pick))
                for j in range(step):
                    squared -= peek(rows, (n, basis + j * atoms + pick)) ** 2
                ridge = max(peek(rows, (n, pick)), _LEAST_RIDGE * length, _SPANNED * length - squared)
                scale = np.float32(1) / np.sqrt(squared + ridge)
                poke(rows, (n, pick), ridge)
                poke(rows, (n, moves + len(members)), scale)
                for m in range(len(members)):
                    poke(rows, (n, moves + m), peek(rows, (n, left + m * each + pick)) * scale)
                    poke(rows, (n, odds + m * each + pick), 0)
            for i in range(active):
                n, best = going[i], splat(0)
                pick = np.int64(chosen[n, np.uint64(step)])
                for k in range(0, atoms, LANES):
                    store(product, (k,), load(gram, (pick, k)))
                for j in range(step):
                    share = peek(rows, (n, basis + j * atoms + pick))
                    for k in range(0, atoms, LANES):
                        store(product, (k,), load(product, (k,)) - share * load(rows, (n, basis + j * atoms + k)))
                for k in range(0, atoms, LANES):
                    unit, score = load(product, (k,)) * peek(rows, (n, moves + len(members))), splat(0)
                    store(rows, (n, basis + step * atoms + k), unit)
                    for m in range(len(members)):
                        rest = load(rows, (n, left + m * each + k)) - peek(rows, (n, moves + m)) * unit
                        store(rows, (n, left + m * each + k), rest)
                        score += load(rows, (n, odds + m * each + k)) * rest * rest
                    best = higher(tagged(score, k), best)
                chosen[n, np.uint64(step + 1)] = np.float32(largest(best)).view(np.uint32)
            active = _choose(state, active, step + 1, least)
            if not active:
                break

        for n in some:
            for step in range(state.counts[n]):
                pick, sum_ = np.int64(chosen[n, step]), np.float32(0)
                for m in range(len(members)):
                    at = m * each + pick
                    sum_ += peek(rows, (n, _SHARES * atoms + at)) * peek(rows, (n, left + at))
                poke(state.fused, (n, step), sum_ / peek(rows, (n, pick)))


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
