import numpy as np
import pytest
from numpy.testing import assert_allclose

from octstream.denoise.settings import Coding
from octstream.denoise.ssr.published_coding import Dictionary, add_coded, codebook, sparse_codes
from octstream.kernels.plane import as_plane

random = np.random.default_rng(0)


def unit_atoms(count, pixels):
    atoms = random.normal(size=(count, pixels))
    atoms -= atoms.mean(axis=1, keepdims=True)
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def somp(patches, atoms, shares, sparsity):
    """The (atom, member) coefficients of equation 10."""
    chosen, residual, codes = [], patches, np.zeros((len(atoms), len(patches)))
    for _ in range(sparsity):
        chosen.append(np.argmax((atoms @ residual.T) ** 2 @ shares))
        codes[chosen] = np.linalg.lstsq(atoms[chosen].T, patches.T)[0]
        residual = patches - codes.T @ atoms
    return codes


def coded(members, dictionaries, settings, upsample, labels, shares):
    result = as_plane(np.zeros((members.shape[1], members.shape[2] * upsample)))
    fused, variance = np.tensordot(shares, members, 1), np.full(labels.shape, 0.2**2)
    planes = map(as_plane, (members, np.broadcast_to(shares[:, None, None], members.shape), fused, variance))
    add_coded(codebook(dictionaries, settings, upsample), *planes, np.uint8(labels), result)
    return result


@pytest.mark.parametrize(("upsample", "count"), [(1, 20), (1, 80), (4, 20)])
def test_patches_are_coded_together_on_their_layers_atoms(upsample, count):
    settings = Coding(patch=(4, 6), stride=(4, 6), atoms=count, dark_atoms=count, sparsity=3)
    low = [unit_atoms(count, 24) for _ in range(9)]
    dictionaries = [Dictionary(atoms, unit_atoms(count, 96) if upsample > 1 else atoms) for atoms in low]
    members, shares = random.normal(5, 1, (5, 12, 42)), np.array([0.4, 0.2, 0.2, 0.1, 0.1])
    regions = random.integers(0, 9, (3, 7))
    regions[0, :4] = 0, 0, 3, 3
    labels = np.kron(regions, np.ones((4, 6)))
    result = coded(members, dictionaries, settings, upsample, labels, shares)

    for (row, column), region in np.ndenumerate(regions):
        patches = members[:, 4 * row : 4 * row + 4, 6 * column : 6 * column + 6].reshape(5, -1)
        means, atoms = patches.mean(axis=1), dictionaries[region].atoms
        patches = patches - means[:, None]
        if region == 0 and upsample == 1:  # the nearest of the dark region's samples, which are in units of σ
            expected = means @ shares + 0.2 * atoms[np.argmin(((0.2 * atoms - shares @ patches) ** 2).sum(axis=1))]
        else:
            expected = means @ shares + somp(patches, atoms, shares, 3) @ shares @ dictionaries[region].drawn
        found = result[4 * row : 4 * row + 4, 6 * column * upsample : 6 * (column + 1) * upsample]
        assert_allclose(found.ravel(), expected, atol=1e-3)


def test_overlapping_patches_sum_to_one():
    settings, atoms = Coding(patch=(6, 6), stride=(4, 2), atoms=8, dark_atoms=8, sparsity=2), unit_atoms(8, 36)
    result = coded(
        np.full((1, 19, 135), 2.0), [Dictionary(atoms, atoms)] * 9, settings, 1, np.ones((19, 135)), np.ones(1)
    )
    assert_allclose(result, 2, atol=1e-4)


def test_sparse_codes_are_those_of_matching_pursuit():
    atoms, patches = unit_atoms(37, 20), random.normal(size=(30, 20))
    expected = [somp(patch[None], atoms, np.ones(1), 4)[:, 0] for patch in patches]
    assert_allclose(sparse_codes(patches, atoms, 4), expected, rtol=3e-3, atol=1e-3)  # the least ridge shrinks a little
