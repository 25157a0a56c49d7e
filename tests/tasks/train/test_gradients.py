from functools import cache

import numpy as np
import pytest

from octstream.denoise.ssr.coder import Coder
from octstream.pipeline.profile import Profile
from octstream.tasks.train.descent import descend, untrained
from octstream.tasks.train.gradients import gradients
from octstream.tasks.train.lessons import Batch, simulated

DEFAULT = Profile.load("default")


@cache
def lessons(factor):
    return [each for seed in range(6) if (each := simulated(seed, {factor: DEFAULT.settings.factors[factor]})[factor])]


@pytest.mark.parametrize("factor", [1, 4])
def test_each_gradient_is_the_slope_of_the_loss(factor):
    settings, random = DEFAULT.settings.factors[factor], np.random.default_rng(0)
    settings = settings.model_copy(update={"threshold": 0, "sparsity": settings.atoms})  # so that no choice changes
    arrays, batch = untrained(settings, factor, random), Batch.of(lessons(factor), settings, random)

    def loss(arrays):
        return gradients(Coder.of(settings, factor, arrays), arrays, batch)

    for name, gradient in loss(arrays)[1].items():
        step = gradient * random.random(gradient.shape[:1] + (1,) * (gradient.ndim - 1), np.float32)
        step *= 0.01 / np.linalg.norm(step)
        rise = loss(arrays | {name: arrays[name] + step})[0] - loss(arrays | {name: arrays[name] - step})[0]
        assert rise / 2 == pytest.approx((gradient * step).sum(), rel=0.05), name


def test_descent_lowers_the_loss_and_keeps_the_atoms_sound():
    settings, random = DEFAULT.settings.factors[1], np.random.default_rng(0)
    start, batch = untrained(settings, 1, random), Batch.of(lessons(1) * 4, settings, random)
    arrays, _ = descend(start, settings, 1, lessons(1), 60, 0.02, random)
    before, after = (gradients(Coder.of(settings, 1, each), each, batch)[0] for each in (start, arrays))
    assert after < before - 0.05
    np.testing.assert_allclose(np.linalg.norm(arrays["atoms"], axis=(2, 3)), 1, atol=1e-5)
    assert abs(arrays["atoms"][:, 1:].mean(axis=(2, 3))).max() < 1e-6
