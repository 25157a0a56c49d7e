"""What MSBTD's reference earns: `python benchmarks/references.py FOLDER...`, each of clean pictures from one scanner.

Speckle is added to five pictures of each folder. The reference is its first picture, and then white noise.
"""

import sys
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

import octstream
from octstream.tasks.quality.known import SPECKLE, cleaned, gain, speckled
from octstream.tasks.quality.shares import Truth


def gains(folder, random):
    paths = sorted(path for path in folder.iterdir() if path.suffix in Image.registered_extensions())
    first, *others = (cleaned(np.asarray(Image.open(path).convert("L"))) for path in paths[:: len(paths) // 6][:6])
    references = first, random.normal(100, 20, first.shape)
    for clean, kind in zip(others, cycle(SPECKLE)):
        noisy, sigma = speckled(clean, *kind, random)
        results = (octstream.enhance(noisy, method="msbtd", reference=each).enhanced[0] for each in references)
        yield [gain(result, clean, Truth(clean, noisy).tissue, sigma) for result in results]


if __name__ == "__main__":
    rows = [row for folder in sys.argv[1:] for row in gains(Path(folder), np.random.default_rng(0))]
    print("{} scans: {:.2f} dB with a reference, {:.2f} with white noise".format(len(rows), *np.mean(rows, axis=0)))
