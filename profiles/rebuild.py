"""Train the shipped profiles' arrays from the phantom: `python -m octstream.profiles.rebuild`. It is seeded."""

import numpy as np

from octstream.kernels.cores import cores
from octstream.model.scan import BRIGHT
from octstream.pipeline.profile import ARRAYS_FILE, Profile, Settings, locate, shipped
from octstream.simulate.phantom import FLOOR_LEVEL, Phantom
from octstream.tasks.train.dictionaries import Example, train

EYES = 24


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


def main() -> None:
    examples = [example(seed) for seed in range(EYES)]
    for name in shipped():
        settings = Settings.read(name)
        profile = Profile.build(name, settings, train(examples, settings, threads=cores()))
        (locate(name) / ARRAYS_FILE).write_bytes(profile.packed)
        print(name, profile.digest)


if __name__ == "__main__":
    main()
