"""The learned coder's kernel against plain NumPy, and what each learned part of the shipped profile is worth."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import octstream
from octstream.denoise.cells import tapered
from octstream.denoise.ssr.network import SQUEEZE
from octstream.denoise.ssr.patches import FACTS, JOINT, MEAN, OWN, SHARE, SIGMA, SKIPPED, TOLD, WORTH, Planes
from octstream.kernels.plane import as_plane, mirror
from octstream.pipeline.profile import Profile, named
from octstream.simulate.practice import Speckle, scene
from octstream.tasks.train.descent import cosines
from tests.denoise.ssr.test_pursuit import somp

DEFAULT = Profile.load("default")


def plain(own, window, regions, facts, factor):
    settings, arrays = DEFAULT.settings.factors[factor], DEFAULT.section(factor)
    (rows, columns), count, coded = (
        settings.cell,
        settings.atoms,
        list(zip(*np.nonzero(regions != SKIPPED), strict=True)),
    )
    images = np.pad([window, own - window], ((0, 0), (rows, 2 * rows), (columns, 2 * columns)), "symmetric")
    atoms = arrays["atoms"].reshape(9, count, -1)
    atoms = atoms - atoms.mean(axis=2, keepdims=True) * (np.arange(count) > 0)[:, None]
    patches, inputs, encoded = {}, {}, {}
    for i, j in coded:
        fact, both = facts[i, j], images[:, i * rows : (i + 2) * rows, j * columns : (j + 2) * columns].reshape(2, -1)
        patches[i, j] = (both - both.mean(axis=1, keepdims=True) + fact[[MEAN, OWN], None]) / fact[SIGMA]
        patches[i, j][1] *= fact[JOINT]
        sizes = patches[i, j] @ atoms[regions[i, j]].T * [[1], [fact[SHARE]]]
        sizes /= SQUEEZE + abs(sizes)
        inputs[i, j] = np.concatenate([*abs(sizes), fact[:TOLD]])
        encoded[i, j] = np.maximum(inputs[i, j] @ arrays["encoder"] + arrays["encoder_bias"][regions[i, j]], 0)
    result = np.zeros((images.shape[1], images.shape[2] * factor))
    for i, j in coded:
        around = [encoded.get((i + di, j + dj), encoded[i, j]) for di in (-1, 0, 1) for dj in (-1, 0, 1)]
        mixed = np.maximum((around * arrays["context"]).sum(axis=0) @ arrays["mixer"] + arrays["mixer_bias"], 0)
        z = (
            mixed @ arrays["decoder"]
            + arrays["decoder_bias"][regions[i, j]]
            + arrays["direct"] * inputs[i, j][: 2 * count]
        )
        ridge = (1 + abs(z[:count])) ** (-2 * np.sign(z[:count]))
        ridge = np.maximum(settings.shrinkage * ridge, np.minimum(ridge, 0.08))
        shares = np.array([np.ones(count), 0.5 + 0.55 * z[count:] / (1 + abs(z[count:]))])
        odds, least = facts[i, j, WORTH] * (shares / (1 + ridge)) ** 2, settings.threshold**2
        chosen, codes = somp(patches[i, j], atoms[regions[i, j]], odds, ridge, least, settings.sparsity)
        patch = np.tensordot((codes * shares[:, chosen].T).sum(axis=1), arrays["drawn"][regions[i, j], chosen], 1)
        patch *= facts[i, j, SIGMA] * np.outer(*map(tapered, patch.shape))
        result[i * rows : (i + 2) * rows, j * columns * factor : (j + 2) * columns * factor] += patch
    return result[rows:, columns * factor :][: len(own), : own.shape[1] * factor]


@pytest.mark.parametrize(("factor", "alone"), [(1, False), (1, True), (2, False), (4, False)])
def test_the_kernel_is_the_network_then_the_pursuit(factor, alone):
    random, coder = np.random.default_rng(factor), DEFAULT.coders[factor]
    layers = 4 * np.sin(np.arange(45)[:, None] / 2 + np.arange(101) / 9)
    window = as_plane(500 * (layers + random.normal(size=layers.shape)), dtype=np.int16)
    own = window if alone else as_plane(window + 1000 * random.normal(size=layers.shape), dtype=np.int16)
    for image in (own, window):
        mirror(image, *coder.settings.patch)
    grid = [-(-side // cell) + 1 for side, cell in zip(layers.shape, coder.settings.cell, strict=True)]
    regions = np.where(random.random(grid) < 0.5, 2, random.integers(0, SKIPPED + 1, grid)).astype(np.uint8)
    facts = random.normal(0, 0.1, (*grid, FACTS)).astype(np.float32)
    facts[..., [SIGMA, SHARE, WORTH]] = random.uniform(0.5, 1, (*grid, 3))
    facts[..., JOINT] = random.random(grid) < 0.7 * (not alone)
    found = as_plane(np.zeros((45, 101 * factor)))
    coder.add_coded(Planes(own, window, 1 / 500), regions, facts, found)
    expected = plain(own / 500, window / 500, regions, facts, factor)
    assert expected.std() > 1 and np.isclose(found, expected, atol=0.02).mean() > 0.98  # rounding may break a near tie
    assert_allclose(found, expected, atol=0.5)


@cache
def cases():
    random = np.random.default_rng(0)
    scenes = [scene(seed, 160, 256) for seed in range(900_000, 900_005)]  # far past the seeds that it is trained on
    return [Speckle(0.18).added(each.slices[each.own][None], random) for each in scenes]


def loss_db(profile, factor):
    results = [octstream.enhance(noisy[..., ::factor], profile=profile, upsample=factor) for noisy, _ in cases()]
    return np.mean([10 * np.log10(np.mean((r.enhanced - c) ** 2)) for r, (_, c) in zip(results, cases(), strict=True)])


def with_cosines(settings, factor, arrays):
    arrays["atoms"][:], arrays["drawn"][:] = cosines(settings, factor)
    return settings


def without_the_coder(settings, factor, arrays):
    return settings.model_copy(update={"threshold": 1e6})


def without_the_network(settings, factor, arrays):
    arrays["decoder"][:] = 0
    return settings


def with_one_step_of_pursuit(settings, factor, arrays):
    return settings.model_copy(update={"sparsity": 1})


@pytest.mark.parametrize("factor", [1, 2, 4])
@pytest.mark.parametrize(
    ("change", "cost_db"),
    [(without_the_coder, 2), (with_one_step_of_pursuit, 0.7), (with_cosines, 0.15), (without_the_network, 0.3)],
)
def test_the_image_is_worse(tmp_path, factor, change, cost_db):
    arrays = {name: array.copy() for name, array in DEFAULT.section(factor).items()}
    settings = DEFAULT.settings.only({factor: change(DEFAULT.settings.factors[factor], factor, arrays)})
    Profile.build("changed", settings, named(factor, arrays)).save(tmp_path)
    assert loss_db(tmp_path, factor) > loss_db("default", factor) + cost_db
