"""Write `default` less each of its parts, as profiles for `octstream quality`: `python benchmarks/ablations.py OUT`."""

import sys
from pathlib import Path

import numpy as np

from octstream.pipeline.profile import Profile, named
from octstream.tasks.train.descent import cosines


def variants(default):
    settings, arrays = default.settings.denoise, default.section(1)

    def everywhere(**some):
        return named(1, arrays | {name: np.broadcast_to(each, arrays[name].shape) for name, each in some.items()})

    atoms, drawn = cosines(settings, 1)
    yield "cosines", {}, everywhere(atoms=atoms, drawn=drawn)
    shared = {name: arrays[name].mean(axis=0) for name in ("atoms", "drawn", "encoder_bias", "decoder_bias")}
    shared["atoms"] /= np.linalg.norm(shared["atoms"], axis=(1, 2), keepdims=True)
    yield "one-dictionary", {}, everywhere(**shared)
    yield "no-neighbours", {"falloff": 0}, everywhere()
    yield "no-network", {}, everywhere(decoder=0)
    for steps in (1, 3):
        yield f"{steps}-atoms", {"sparsity": steps}, everywhere()
    yield "no-coder", {"threshold": 1e6}, everywhere()


def main():
    folder, default = Path(sys.argv[1]), Profile.load("default")
    folder.mkdir(exist_ok=True)
    for name, changes, arrays in variants(default):
        settings = default.settings.only({1: default.settings.denoise.model_copy(update=changes)})
        Profile.build(name, settings, arrays).save(folder / name)
        print(folder / name, flush=True)


if __name__ == "__main__":
    main()
