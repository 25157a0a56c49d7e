"""Adapt the learned coder to a user's scanner: go on training it, on lessons made from their scans."""

from collections.abc import Mapping, Sequence

import numpy as np

from octstream.denoise.settings import Learned
from octstream.model.errors import InputError
from octstream.model.scan import DARK
from octstream.simulate.practice import Speckle
from octstream.tasks.train.descent import RATE, descend, untrained
from octstream.tasks.train.dictionaries import Progress
from octstream.tasks.train.examples import FRAME_CONTRAST, Example
from octstream.tasks.train.lessons import Lesson, lesson, simulated, window_of

STEPS, STEPS_UNTRAINED = 1500, 10_000  # for each factor: from a trained profile, and from nothing
_RATE = 0.005  # for one that is trained already
_STEPS_PER_LESSON, _MOST_LESSONS = 5, 1200
_PHANTOMS = 0.25  # for each of the user's lessons: a few scans show few lesions, and the coder must not forget them
_TILE = 224, 384  # the size of a lesson
_LARGE = 640  # rows and columns from which a scan is also learned from at half its size


def adapt(
    examples: Sequence[Example],
    settings: Mapping[int, Learned],
    starts: Mapping[int, Mapping[str, np.ndarray]],
    steps: int | None,
    seed: int,
    progress: Progress,
) -> dict[int, dict[str, np.ndarray]]:
    """The arrays for each factor. Each example is asked for once, and memory does not grow with their number."""
    trained = all(factor in starts for factor in settings)
    steps = steps or (STEPS if trained else STEPS_UNTRAINED)
    count = min(max(steps // _STEPS_PER_LESSON, 4), _MOST_LESSONS)
    shares = np.diff(np.linspace(0, count, len(examples) + 1).round().astype(int))
    made = []
    for index in progress(np.flatnonzero(shares), int(np.count_nonzero(shares)), "B-scan"):
        example, random = examples[index], np.random.default_rng([seed, index])
        made += [_lessons(example, settings, random) for _ in range(shares[index])]
    for factor in settings:
        if not any(each[factor] for each in made):
            raise InputError(
                f"too little data to train for {factor}×: the scans are too small, or too little of them is usable"
            )
    made += [simulated(seed * _MOST_LESSONS + n, settings) for n in range(round(count * _PHANTOMS))]

    arrays = {}
    for factor, each in settings.items():
        random, lessons = np.random.default_rng([seed, factor]), [one for by in made if (one := by[factor])]
        start, rate = (starts[factor], _RATE) if factor in starts else (untrained(each, factor, random), RATE)
        arrays[factor] = descend(start, each, factor, lessons, steps, rate, random, progress=progress)[0]
    return arrays


def _lessons(
    example: Example, settings: Mapping[int, Learned], random: np.random.Generator
) -> dict[int, Lesson | None]:
    """One tile of the example, either way round, in its own noisy frames or in made-up speckle."""
    real = example.window is not None and random.random() < 0.7
    step = 2 if not real and min(example.clean.shape) >= _LARGE and random.random() < 0.5 else 1
    tissue = np.argwhere((example.usable & (example.labels != DARK))[::8, ::8]) * 8
    if not len(tissue):
        return dict.fromkeys(settings)
    sides = np.minimum(np.multiply(_TILE, step), np.array(example.clean.shape) // step * step)
    top, left = np.clip(random.choice(tissue) - sides // 2, 0, example.clean.shape - sides)
    way = random.choice([-1, 1])

    def tile(image: np.ndarray) -> np.ndarray:
        return image[..., top : top + sides[0], left : left + sides[1]][..., ::way]

    clean, seen, usable = (
        tile(image).reshape(sides[0] // step, step, -1, step).mean(axis=(1, 3), dtype=np.float32)
        for image in (example.clean, example.noisy, example.usable)
    )
    if real and example.window is not None:
        frames, own = tile(example.window), example.own
    else:
        # An average has no neighbours, so some are made of itself, each a little further along.
        floor = np.percentile(example.clean[::4, ::4][example.usable[::4, ::4]], 15)
        clean = (np.where(usable > 0.99, clean, seen) - np.float32(floor)) / np.float32(FRAME_CONTRAST)
        own, astray = 2 * (random.random() < 0.3), random.normal(0, 3)
        slices = np.stack([np.roll(clean, round(at * astray), axis=1) for at in range(-own, own + 1)])
        frames = Speckle.white(random).added(slices, random)[0]
    clean, labels = np.where(usable > 0.99, clean, np.float32("nan")), tile(example.labels)[::step, ::step]
    windows = {factor: window_of(frames, own, factor) for factor in settings}
    return {n: lesson(each, clean, labels, settings[n], n) if each else None for n, each in windows.items()}
