import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from octstream.tasks.train.ksvd import RIDGE, ksvd, mapping


@pytest.mark.parametrize("seed", range(3))
def test_planted_atoms_are_recovered(seed):
    random = np.random.default_rng(seed)
    planted = random.normal(size=(20, 48))
    planted /= np.linalg.norm(planted, axis=1, keepdims=True)
    codes = random.normal(size=(3000, 20)) * (random.random((3000, 20)).argsort(axis=1) < 2)
    atoms = ksvd(codes @ planted + random.normal(0, 0.02, (3000, 48)), 20, 2, random)
    assert_allclose(np.linalg.norm(atoms, axis=1), 1, atol=1e-5)
    assert (abs(planted @ atoms.T).max(axis=1) > 0.99).sum() >= 15  # a few may share an atom: it is a local search


def test_more_atoms_than_the_patches_have_forms_stay_of_unit_length():
    random = np.random.default_rng(0)
    patches = np.repeat(random.normal(size=(3, 16)), 100, axis=0)
    assert_allclose(np.linalg.norm(ksvd(patches, 10, 3, random), axis=1), 1, atol=1e-5)


def test_the_mapping_is_the_ridge_regression_and_an_unused_atom_maps_to_nothing():
    random = np.random.default_rng(0)
    low = (random.normal(size=(500, 12)) * (random.random((500, 12)) < 0.25)).astype(np.float32)
    low[:, 5] = 0
    high = (low @ random.normal(size=(12, 9)) + random.normal(size=(500, 9))).astype(np.float32)
    beta = RIDGE * np.square(low).sum() / 12
    found = mapping(low, high)
    assert_allclose(found, np.linalg.inv(low.T @ low + beta * np.eye(12)) @ low.T @ high, atol=1e-4)
    assert_allclose(found, Ridge(beta, fit_intercept=False).fit(low, high).coef_.T, atol=1e-4)
    assert not found[5].any()
