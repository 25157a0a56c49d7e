"""Train the shipped profiles from the phantom: `python -m octstream.profiles.rebuild [NAME...]`. It is seeded."""

import sys

import numpy as np
from tqdm import tqdm

from octstream.denoise.settings import Learned
from octstream.kernels.cores import cores
from octstream.model.scan import BRIGHT
from octstream.pipeline.profile import ARRAYS_FILE, Profile, Settings, locate, named, shipped
from octstream.simulate.phantom import FLOOR_LEVEL, Phantom
from octstream.tasks.train.descent import RATE, descend, untrained
from octstream.tasks.train.dictionaries import train
from octstream.tasks.train.examples import Example
from octstream.tasks.train.lessons import simulated

EYES = 24  # for the published method
SCHEDULES = {1: (1600, 20_000), 2: (1000, 10_000), 4: (1000, 10_000)}  # for the learned coder: lessons, and steps


def example(seed: int) -> Example:
    """One B-scan of an eye with its own sampling, tilt and lesions."""
    random = np.random.default_rng(seed)
    eye = Phantom(
        slices=24,
        width=int(random.integers(600, 1000)),
        seed=seed,
        depth_um=random.uniform(3.0, 4.5),
        drusen=8 * (seed % 2),
        fluid=3 * (seed % 3 == 0),
        foci=150,
        tilt=random.normal(0, 0.03),
    )
    index = int(random.integers(eye.slices))
    clean, noisy = eye.clean(index), eye.frame(index).astype(np.float32)
    labels = (np.arange(eye.depth)[:, None, None] + 0.5 >= np.nan_to_num(eye.boundaries(index))).sum(axis=1)
    labels[(labels == BRIGHT) & (clean < FLOOR_LEVEL + 12)] = 0
    sigma = (noisy - clean).std()
    return Example(clean / sigma, noisy / sigma, labels, np.ones(clean.shape, bool))


def learned(settings: Learned, factor: int, count: int, steps: int) -> dict[str, np.ndarray]:
    """The coder of one factor, from `count` simulated windows."""
    made = (simulated(seed, {factor: settings})[factor] for seed in tqdm(range(count), f"{factor}×", disable=None))
    lessons, random = [each for each in made if each], np.random.default_rng(factor)
    arrays, _ = descend(
        untrained(settings, factor, random), settings, factor, lessons, steps, RATE, random,
        progress=lambda items, total, unit: tqdm(items, total=total, unit=unit, disable=None),
    )  # fmt: skip
    return named(factor, arrays)


def main() -> None:
    for name in sys.argv[1:] or shipped():
        settings, published = Settings.read(name), {}
        arrays: dict[str, np.ndarray] = {}
        for factor, each in settings.factors.items():
            if isinstance(each, Learned):
                arrays |= learned(each, factor, *SCHEDULES[factor])
            else:
                published[factor] = each
        if published:
            arrays |= train([example(seed) for seed in range(EYES)], published, threads=cores())
        profile = Profile.build(name, settings, arrays)
        (locate(name) / ARRAYS_FILE).write_bytes(profile.packed)
        print(name, profile.digest)


if __name__ == "__main__":
    main()
