"""Random textures that are fixed in the tissue, so that nearby slices show the same ones. Both repeat every `SIDE`."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from octstream.kernels.jit import inline, kernel

SIDE = 64
_CELLS = 6  # along each side


@cache
def smooth_noise() -> np.ndarray:
    """Of unit variance, with features about two points across."""
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((SIDE,) * 3, np.float32), 1, mode="wrap")
    return noise / noise.std()


@cache
def foam() -> np.ndarray:
    """Rounded cells: 0 on the walls between them, and up to about 1 in the middle of the largest."""
    from scipy.spatial import KDTree

    random = np.random.default_rng(0)
    grid = np.indices((_CELLS,) * 3).reshape(3, -1).T
    seeds = (grid + random.uniform(0.05, 0.95, grid.shape)) * SIDE / _CELLS
    distances, nearest = KDTree(seeds, boxsize=SIDE).query(np.indices((SIDE,) * 3).reshape(3, -1).T, 3)
    walls = (distances[:, 1:] - distances[:, :1]) * _CELLS / SIDE + 1e-3
    values = 2.5 / (1 / walls).sum(axis=1) * random.uniform(0.4, 1.4, len(seeds))[nearest[:, 0]]
    return values.reshape((SIDE,) * 3).astype(np.float32)


@inline
def bore(lattice: np.ndarray, x: float, y: float, line: np.ndarray) -> None:
    """Fill `line`, of `SIDE` + 1 points, with the lattice along its last axis at (x, y)."""
    i, j = int(np.floor(x)), int(np.floor(y))
    u, v = np.float32(x - i), np.float32(y - j)
    a, b = lattice[i % SIDE, j % SIDE], lattice[(i + 1) % SIDE, j % SIDE]
    c, d = lattice[i % SIDE, (j + 1) % SIDE], lattice[(i + 1) % SIDE, (j + 1) % SIDE]
    for k in range(SIDE):
        near = a[k] + u * (b[k] - a[k])
        line[k] = near + v * (c[k] + u * (d[k] - c[k]) - near)
    line[SIDE] = line[0]


@inline
def along(line: np.ndarray, z: float) -> float:
    k = int(np.floor(z))
    return line[k % SIDE] + (z - k) * (line[k % SIDE + 1] - line[k % SIDE])


def fields(random: np.random.Generator, x: np.ndarray, y: np.ndarray, *sizes_um: float) -> np.ndarray:
    """A row of smooth noise over the retina for each size of feature."""
    return _fields(smooth_noise(), x, y, np.array(sizes_um, float), random.uniform(0, SIDE, (len(sizes_um), 3)))


@kernel
def _fields(lattice: np.ndarray, x: np.ndarray, y: np.ndarray, sizes: np.ndarray, origins: np.ndarray) -> np.ndarray:
    result = np.zeros((len(sizes), len(x)))
    for n in range(len(sizes)):
        for column in range(len(x)):
            # At a slant, so that a B-scan does not meet the same values again.
            u = origins[n, 0] + (1.9 * x[column] + 0.6 * y[column]) / sizes[n]
            v = origins[n, 1] + (1.9 * y[column] - 0.6 * x[column]) / sizes[n]
            i, j = int(np.floor(u + 0.5)), int(np.floor(v + 0.5))
            for a in range(-1, 2):
                for b in range(-1, 2):
                    weight = _spline(u - i - a) * _spline(v - j - b)
                    result[n, column] += 1.15 * weight * lattice[int(origins[n, 2]), (i + a) % SIDE, (j + b) % SIDE]
    return result


@inline
def _spline(distance: float) -> float:
    return 0.75 - distance**2 if abs(distance) < 0.5 else 0.5 * (1.5 - abs(distance)) ** 2
