"""Train the learned coder by gradient descent on the error of the finished image."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from octstream.denoise.settings import Learned
from octstream.denoise.ssr.coder import Coder
from octstream.denoise.ssr.network import array_shapes
from octstream.tasks.train.dictionaries import Progress
from octstream.tasks.train.gradients import gradients
from octstream.tasks.train.lessons import Batch, Lesson

CROPS = 16  # in a batch
RATE = 0.015  # for a coder that is not yet trained
_REGIONAL = "atoms", "drawn", "encoder_bias", "decoder_bias"
# Adam's steps, relative to the network's weights. Of each regional array, all regions take a step together, and each
# takes a smaller one of its own and is drawn back toward the others: labels can be wrong, and layers are thin.
_RATES = {"atoms": 0.12, "drawn": 0.12, "direct": 3.0}
_REFRESH = 40  # steps
_OWN_RATE, _OWN_DECAY = 0.3, 0.15


def cosines(settings: Learned, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosine patches that layered tissue has most of, flat one first: as sampled, and as drawn."""
    rows, columns = settings.patch
    down, across = np.divmod(np.arange(rows * columns), columns)
    order = np.argsort(np.hypot(down / rows, 1.4 * across / columns / factor**0.5), kind="stable")
    order = np.resize(order[1:], settings.atoms - 1)
    down, across = (np.append(0, each[order])[:, None, None] for each in (down, across))
    z, x = np.arange(rows)[:, None] + 0.5, np.arange(columns * factor) / factor + 0.5
    drawn = np.cos(np.pi * down * z / rows) * np.cos(np.pi * across * x / columns)
    drawn /= np.linalg.norm(drawn[..., ::factor], axis=(1, 2), keepdims=True)
    return drawn[..., ::factor], drawn


def untrained(settings: Learned, factor: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Cosine atoms, and a network that shrinks each coefficient about as a Wiener filter would."""
    arrays = {name: np.zeros(shape, np.float32) for name, shape in array_shapes(settings, factor).items()}
    arrays["atoms"][:], arrays["drawn"][:] = cosines(settings, factor)
    for name, gain in (("encoder", 3.0), ("mixer", 1.4), ("decoder", 0.3), ("context", 0.5)):
        arrays[name][:] = random.normal(0, gain / len(arrays[name]) ** 0.5, arrays[name].shape)
    arrays["context"][4] += 0.7
    arrays["encoder_bias"][:] = arrays["mixer_bias"][:] = 0.1
    arrays["decoder_bias"][:] = np.repeat([-2.0, -1.0], settings.atoms)
    arrays["direct"][:] = np.repeat([8.0, 6.0], settings.atoms)
    return arrays


class _Adam:
    """For one array. A matrix's steps are taken in the eigenbases of its gradients' covariances, which trains in far
    fewer of them (SOAP: Vyas et al. 2024)."""

    def __init__(self, shape: tuple[int, ...], rotated: bool) -> None:
        self._mean, self._square = np.zeros((2, shape[0], math.prod(shape[1:])), np.float32)
        self._covariances = [np.zeros((side, side), np.float32) for side in self._mean.shape if rotated]
        self._bases: list[np.ndarray] = []

    def direction(self, gradient: np.ndarray, step: int) -> np.ndarray:
        shape, gradient = gradient.shape, gradient.reshape(self._mean.shape)
        self._mean += 0.1 * (gradient - self._mean)
        mean = self._mean
        if self._covariances:
            for covariance, rows in zip(self._covariances, (gradient, gradient.T), strict=True):
                covariance += 0.01 * (rows @ rows.T - covariance)
            if step % _REFRESH == 0 or step < 10:
                self._refresh()
            left, right = self._bases
            gradient, mean = left.T @ gradient @ right, left.T @ mean @ right
        self._square += 0.01 * (gradient * gradient - self._square)
        unbiased = (1 - 0.99 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
        found = np.clip(mean * unbiased / (np.sqrt(self._square) + 1e-8), -1, 1)
        return (left @ found @ right.T if self._covariances else found).reshape(shape)

    def _refresh(self) -> None:
        bases = [np.linalg.eigh(covariance)[1] for covariance in self._covariances]
        if self._bases:
            left, right = (np.square(new.T @ old) for new, old in zip(bases, self._bases, strict=True))
            self._square = left @ self._square @ right.T
        self._bases = bases


def descend(
    start: Mapping[str, np.ndarray],
    settings: Learned,
    factor: int,
    lessons: Sequence[Lesson],
    steps: int,
    rate: float,
    random: np.random.Generator,
    *,
    progress: Progress = lambda items, total, unit: items,
) -> tuple[dict[str, np.ndarray], list[float]]:
    """The arrays after so many steps, and the loss at each. The `rate` rises briefly and then falls to nothing."""
    arrays, losses = {name: array.astype(np.float32) for name, array in start.items()}, []
    apart = {name: _Adam(array.shape, name not in _REGIONAL and array.ndim == 2) for name, array in arrays.items()}
    together = {name: _Adam(arrays[name].shape[1:], arrays[name].ndim > 2) for name in _REGIONAL}
    with threadpool_limits(1):
        for step in progress(range(steps), steps, "step"):
            # An atom that is never chosen learns nothing, so at first the pursuit takes weaker ones too.
            eager = settings.model_copy(update={"threshold": settings.threshold * min(0.3 + step / steps, 1)})
            batch = Batch.of([lessons[n] for n in random.integers(len(lessons), size=CROPS)], settings, random)
            loss, found = gradients(Coder.of(eager, factor, arrays), arrays, batch)
            losses.append(loss)
            now = rate * min((step + 1) / min(100, steps / 10), 1, (1 - step / steps) / 0.7)
            for name, array in arrays.items():
                size = now * _RATES.get(name, 1.0)
                if name in _REGIONAL:
                    array -= size * together[name].direction(found[name].sum(axis=0), step)
                    array -= now * _OWN_DECAY * (array - array.mean(axis=0))
                    size *= _OWN_RATE
                array -= size * apart[name].direction(found[name], step)
            shaped = arrays["atoms"][:, 1:]
            shaped -= shaped.mean(axis=(2, 3), keepdims=True)
            shaped /= np.sqrt(np.square(shaped).sum(axis=(2, 3), keepdims=True))
    return arrays, losses
