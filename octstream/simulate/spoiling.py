"""Spoil a good (slice, depth, A-scan) volume on a logarithmic scale, in the ways that a patient or an operator does."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import uniform_filter


def blink(volume: np.ndarray) -> np.ndarray:
    """A twentieth of the slices, a third of the way through, show the background alone."""
    first, spoiled = len(volume) // 3, volume.copy()
    closed = np.s_[first : first + max(len(volume) // 20, 1)]
    spoiled[closed] = _faded(volume[closed], 0)
    return spoiled


def weak_signal(volume: np.ndarray) -> np.ndarray:
    return _faded(volume, 0.2)


def drift(volume: np.ndarray) -> np.ndarray:
    """Through the second half the eye comes nearer, until the middle of the tissue is at the frame's top edge."""
    profile = np.where(volume < volume.max(), volume, volume.min()).mean(axis=(0, 2))  # white padding is no tissue
    middle = np.average(np.arange(len(profile)), weights=np.maximum(profile - np.median(profile), 0) ** 2 + 1e-9)
    spoiled, start = volume.copy(), len(volume) // 2
    for index, rows in enumerate(np.linspace(0, middle, len(volume) - start).astype(int), start):
        spoiled[index] = np.pad(volume[index], ((0, rows), (0, 0)), "reflect")[rows:]
    return spoiled


def saccade(volume: np.ndarray) -> np.ndarray:
    """Half way through, the eye turns along the B-scans by a twelfth of their width."""
    spoiled, start, columns = volume.copy(), len(volume) // 2, volume.shape[2] // 12
    spoiled[start:] = np.pad(volume[start:], ((0, 0), (0, 0), (columns, 0)), "reflect")[..., :-columns]
    return spoiled


def saccade_across(volume: np.ndarray) -> np.ndarray:
    """Two thirds of the way through, the eye turns so that the scan goes back to its start."""
    start = len(volume) * 2 // 3
    return np.concatenate([volume[:start], volume[: len(volume) - start]])


def jolt(volume: np.ndarray) -> np.ndarray:
    """Half way through, the head moves back by a twelfth of the frame's depth."""
    spoiled, start, rows = volume.copy(), len(volume) // 2, volume.shape[1] // 12
    spoiled[start:] = np.pad(volume[start:], ((0, 0), (rows, 0), (0, 0)), "reflect")[:, :-rows]
    return spoiled


SPOILERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    each.__name__.replace("_", " "): each for each in (blink, weak_signal, drift, saccade, saccade_across, jolt)
}


def _faded(volume: np.ndarray, share: float) -> np.ndarray:
    """With this share of the tissue's height over the background, and as much noise as before."""
    smooth = uniform_filter(volume.astype(np.float32), (1, 3, 15))
    floor, sigma = np.percentile(smooth, 20), (volume - smooth).std()
    noise = np.random.default_rng(0).normal(0, sigma * (1 - share**2) ** 0.5, volume.shape)
    return np.clip(floor + share * (volume - floor) + noise, volume.min(), volume.max()).astype(volume.dtype)
