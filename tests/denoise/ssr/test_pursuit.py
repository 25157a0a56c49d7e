import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from octstream.denoise.ssr.pursuit import pursue, room, vectors_of


def somp(patches, atoms, odds, ridge, least, steps):
    """The chosen atoms and the (atom, member) codes, on the pixels and with a solver."""
    chosen, residual, codes = [], patches, np.zeros((0, len(patches)))
    while len(chosen) < steps:
        scores = (odds * (residual @ atoms.T) ** 2).sum(axis=0)
        scores[chosen] = 0
        if scores.max() <= least:
            break
        chosen.append(int(scores.argmax()))
        some = atoms[chosen]
        codes = np.linalg.solve(some @ some.T + np.diag(ridge[chosen]), some @ patches.T)
        residual = patches - codes.T @ some
    return chosen, codes


def coded(patches, atoms, odds, shares, ridge, least, steps):
    state = room(len(patches), patches.shape[1], vectors_of(len(atoms)), steps)
    state.left[:], state.odds[:], state.shares[:], state.ridge[:] = patches @ atoms.T, odds, shares, ridge
    pursue(state, 0, len(patches), np.float32(atoms @ atoms.T), least, (0, 1))
    return state


@pytest.mark.parametrize(("least", "most_ridge"), [(0.0, 0), (2.0, 0), (0.5, 3)])
def test_it_is_somp_with_a_ridge(least, most_ridge):
    random = np.random.default_rng(0)
    atoms = random.normal(size=(32, 24))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    patches = random.normal(size=(40, 2, 24)) * np.linspace(0.1, 2, 40)[:, None, None]
    (odds, shares), ridge = random.random((2, 40, 2, 32)), 5e-4 + most_ridge * random.random((40, 32))
    state = coded(patches, atoms, odds, shares, ridge, least, 9)
    for n, count in enumerate(state.counts):
        chosen, codes = somp(patches[n], atoms, odds[n], ridge[n], least, 9)
        assert_array_equal(state.chosen[n, :count], chosen)
        assert_allclose(state.fused[n, :count], (codes * shares[n, :, chosen]).sum(axis=1), atol=3e-3)
    assert state.counts.max() == 9 and state.counts.min() == (0 if least else 9)


def test_an_atom_that_others_span_adds_nothing():
    atoms = np.tile(np.eye(2), (16, 1))
    state = coded(np.full((1, 2, 2), [3.0, 0.1]), atoms, 1, 0.5, 0, -1.0, 5)
    assert_allclose(state.fused[0] @ atoms[state.chosen[0, :5]], [3, 0.1], atol=3e-3)
