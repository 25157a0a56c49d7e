"""How near each hot kernel comes to one core's limits: `python benchmarks/limits.py`, on an idle machine."""

import timeit

import numba
import numpy as np

from octstream.denoise.ssr.patches import FACTS, JOINT, SHARE, SIGMA, WORTH, Planes
from octstream.kernels.plane import Scratch, as_plane, blur, mirror
from octstream.kernels.simd import LANES, load, splat, store, total
from octstream.pipeline.profile import Profile

SHAPE = 220, 900  # the rows of a 450×900 frame that have tissue
VECTORS = SHAPE[0] * -(-SHAPE[1] // LANES)


def seconds(work):
    work()
    return min(timeit.repeat(work, number=5, repeat=40)) / 5


@numba.njit
def multiply_add(rounds, factor):
    a, b, c, d, e = splat(1), splat(2), splat(3), splat(4), splat(5)
    f, g, h, i, j, k = splat(6), splat(7), splat(8), splat(9), splat(10), splat(factor)
    for _ in range(rounds):
        a, b, c, d, e = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k
        f, g, h, i, j = f * k + k, g * k + k, h * k + k, i * k + k, j * k + k
    return total(a + b + c + d + e + f + g + h + i + j)


@numba.njit
def copy(source, target):
    for z in range(len(source)):
        for x in range(0, source.shape[1], LANES):
            store(target, (z, x), load(source, (z, x)))


def main():
    random = np.random.default_rng(0)
    planes = as_plane(random.normal(size=(3, *SHAPE)))
    image, profile = planes[0], Profile.load("default")
    sources, targets = as_plane(np.ones((2, 4 * SHAPE[0], SHAPE[1])))
    operations = 10 * 100_000 / seconds(lambda: multiply_add(100_000, 0.5))
    moves = 2 * 4 * VECTORS / seconds(lambda: copy(sources, targets))
    print(f"limits: {operations * 2 * LANES / 1e9:.0f} GFLOP/s, {moves * 4 * LANES / 1e9:.0f} GB/s from the last cache")

    coder, scratch = profile.coders[1], Scratch()
    grid = [-(-side // cell) + 1 for side, cell in zip(SHAPE, coder.settings.cell, strict=True)]
    regions, facts = np.ones(grid, np.uint8), np.zeros((*grid, FACTS), np.float32)
    facts[..., [SIGMA, SHARE, WORTH]] = 0.8
    facts[..., JOINT], members = 1, as_plane(500 * planes[:2], dtype=np.int16)
    for each in members:
        mirror(each, *coder.settings.patch)
    tables = coder.tables
    products = 2 * tables.analysis.weights[0].size + sum(
        each.weights.size for each in (tables.encoder, tables.mixer, tables.decoder)
    )

    # For each 16 pixels: the vector operations that the mathematics needs, and the planes read or written.
    kernels = {
        "code": (
            lambda: coder.add_coded(Planes(*members, 1 / 500), regions, facts, planes[2]),
            products / 2 * regions.size / image.size,  # an operation does two products of int16
            4,
        ),
        "blur, 7 by 7 taps": (lambda: blur(image, 1.2, 1.2, scratch), 14, 2),
    }
    for name, (work, needed, touched) in kernels.items():
        spent = seconds(work)
        shares = needed * VECTORS / spent / operations, touched * VECTORS / spent / moves
        print(f"{name:<24}{1000 * spent:6.2f} ms {shares[0]:5.0%} of arithmetic {shares[1]:5.0%} of memory")


if __name__ == "__main__":
    main()
