import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import octstream
from octstream.pipeline.profile import Profile, named
from octstream.tasks.train.adapt import adapt
from octstream.tasks.train.examples import Example

DEFAULT = Profile.load("default")
SETTINGS = {1: DEFAULT.settings.denoise}


def example(seed, shape=(96, 192)):
    """A scanner unlike the phantom: its tissue is combed, at a slant."""
    random, (z, x) = np.random.default_rng(seed), np.indices(shape)
    comb = np.sin(1.5 * z - 0.9 * x + 12 * gaussian_filter(random.normal(size=shape), 8))
    clean = np.float32((z > 24) * (3 + 0.7 * comb))
    noisy = clean + random.standard_normal(shape, np.float32)
    return Example(clean, noisy, np.where(z > 24, 8, 0).astype(np.uint8), np.ones(shape, bool), noisy[None])


def adapted(examples, steps):
    return adapt(examples, SETTINGS, {1: DEFAULT.section(1)}, steps, 0, lambda items, *_: items)[1]


def test_an_adapted_profile_is_better_on_other_scans_of_that_scanner(tmp_path):
    arrays, other = adapted([example(0), example(1)], 80), example(2)
    Profile.build("mine", DEFAULT.settings.only(SETTINGS), named(1, arrays)).save(tmp_path)
    ours, default = (octstream.enhance(other.noisy, profile=each).enhanced[0] for each in (tmp_path, "default"))
    assert 20 * np.log10((default - other.clean).std() / (ours - other.clean).std()) > 0.5


def test_what_is_not_usable_is_not_learned_from():
    one = example(0)
    one.usable[:, 130:] = False
    before = adapted([one], 2)
    one.clean[:, 130:] = 1000
    assert all(np.array_equal(array, before[name]) for name, array in adapted([one], 2).items())


def test_tiny_scans_are_too_little_data():
    with pytest.raises(octstream.InputError, match="too little data to train for 1×"):
        adapted([example(0, (40, 60))], 2)
