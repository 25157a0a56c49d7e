from dataclasses import replace

import numpy as np
import pytest

from octstream import InputError
from octstream.pipeline.profile import Profile, Settings
from octstream.tasks.train import dictionaries as learning
from octstream.tasks.train.dictionaries import train
from octstream.tasks.train.examples import Example


@pytest.fixture(autouse=True)
def few_patches(monkeypatch):
    monkeypatch.setattr(learning, "PATCHES", 300)


def settings(factors=("denoise", "upsample_2")):
    table = Settings.read("paper").model_dump()
    for name in factors:
        table[name]["coding"] |= {"atoms": 6, "dark_atoms": 5}
    return Settings.parse("small", {name: table[name] for name in ("format", *factors)}).factors


def example(seed):
    random = np.random.default_rng(seed)
    clean, noise = random.normal(size=(2, 180, 96)).astype(np.float32)
    return Example(clean, clean + noise, np.arange(180)[:, None] // 20 + np.zeros(96, int), np.ones((180, 96), bool))


def test_the_seed_alone_decides_the_profile():
    def digest(seed, threads):
        arrays = train([example(n) for n in range(4)], settings(), seed, threads)
        return Profile.build("mine", Settings(format=2).only(settings()), arrays).digest

    assert digest(1, 1) == digest(1, 3) != digest(2, 1)


def test_each_region_learns_from_its_own_pixels():
    one = example(0)
    stripes = np.where(one.labels == 3, 20 * (-1.0) ** np.arange(96), 0).astype(np.float32)
    arrays = train([replace(one, clean=one.clean + stripes)], settings(factors=["denoise"]))
    pattern = np.tile((-1.0) ** np.arange(10), 5) / 50**0.5
    assert abs(arrays["denoise.inl.atoms"] @ pattern).max() > 0.98
    assert abs(arrays["denoise.os.atoms"] @ pattern).max() < 0.6


def test_what_is_not_usable_is_not_learned_from():
    one = example(0)
    one.usable[:, 60:] = False
    before = train([one], settings())
    one.clean[:, 60:], one.noisy[:, 60:] = 1000, -1000
    assert all(np.array_equal(array, before[name]) for name, array in train([one], settings()).items())


def test_too_little_data_names_every_such_region_before_any_training(monkeypatch):
    monkeypatch.setattr(learning, "ksvd", None)
    one = example(0)
    one.labels[one.labels == 6] = 5
    one.labels[21:40] = 0
    with pytest.raises(InputError, match=r"nfl has 21 patches and needs 120; os has 0 patches and needs 120\. Add"):
        train([one], settings(factors=["denoise"]))


@pytest.mark.parametrize(
    "one", [replace(example(0), clean=np.zeros((180, 96), np.float32)), Example(*np.ones((4, 3, 3), np.float32))]
)
def test_a_flat_or_tiny_image_is_too_little_data(one):
    with pytest.raises(InputError, match="nfl has 0 patches"):
        train([one], settings())
