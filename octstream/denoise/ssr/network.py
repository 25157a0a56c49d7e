"""The learned coder's arrays, and the two ends of its network: what it sees of a patch, and what it expects of it.

It sees the sizes of the members' correlations with the atoms, in this patch and the eight around it. For each atom it
gives the ridge, which steers the pursuit's choice and shrinks the coefficient, and the share of the slice's departure
that is real.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from octstream.denoise.cells import tapered
from octstream.denoise.settings import Learned
from octstream.denoise.ssr.patches import (
    AROUND,
    MEAN,
    OWN,
    SHARE,
    SIGMA,
    TOLD,
    WORTH,
)
from octstream.denoise.ssr.pursuit import Pursuit
from octstream.kernels.jit import bare, inline
from octstream.kernels.plane import aligned
from octstream.kernels.simd import LANES, higher, if_less, load, lower, magnitude, peek, ramp, splat, store
from octstream.kernels.whole_products import whole
from octstream.model.scan import REGIONS

_FIRM = 0.08  # no caution takes a ridge below this: the drawn atoms make up for so much, and would sharpen
SQUEEZE = 8.0  # the network sees a correlation of t σ as t / (8 + |t|)
INPUT_ONE, HIDDEN_ONE = 2.0**14, 2.0**10  # 1 as an int16, in the network's inputs and in its hidden layers


def array_shapes(settings: Learned, upsample: int) -> dict[str, tuple[int, ...]]:
    regions, atoms, width, (rows, columns) = len(REGIONS), settings.atoms, settings.network, settings.patch
    return {
        "atoms": (regions, atoms, rows, columns),
        "drawn": (regions, atoms, rows, columns * upsample),
        "encoder": (2 * atoms + TOLD, width),
        "encoder_bias": (regions, width),
        "context": (AROUND, width),
        "mixer": (width, width),
        "mixer_bias": (width,),
        "decoder": (width, 2 * atoms),
        "decoder_bias": (regions, 2 * atoms),
        "direct": (2 * atoms,),
    }


class Layer(NamedTuple):
    """The arguments of `whole_products`."""

    weights: np.ndarray
    units: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, bias: np.ndarray) -> "Layer":
        pairs, units = whole(weights)
        return cls(pairs, aligned(units), aligned(bias))


class Tables(NamedTuple):
    """The arrays as the kernel wants them."""

    analysis: Layer  # for each region
    gram: np.ndarray  # (region, atom, atom)
    drawn: np.ndarray  # (region, atom, row, column), tapered
    encoder: Layer
    context: np.ndarray
    mixer: Layer
    decoder: Layer
    direct: np.ndarray

    @classmethod
    def of(cls, settings: Learned, arrays: Mapping[str, np.ndarray]) -> "Tables":
        atoms, drawn = arrays["atoms"].reshape(len(REGIONS), settings.atoms, -1), arrays["drawn"]
        atoms = atoms - atoms.mean(axis=2, keepdims=True) * (np.arange(settings.atoms) > 0)[:, None]  # exactly
        drawn = drawn * np.outer(*map(tapered, drawn.shape[2:])).astype(np.float32)
        drawn = np.pad(drawn, ((0, 0), (0, 0), (0, -drawn.shape[2] % 4), (0, -drawn.shape[3] % LANES)))
        return cls(
            Layer.of(atoms.mT, np.zeros(settings.atoms)),
            aligned(atoms @ atoms.mT),
            aligned(drawn),
            Layer.of(np.roll(arrays["encoder"], TOLD, axis=0) / INPUT_ONE, arrays["encoder_bias"]),
            aligned(arrays["context"] * HIDDEN_ONE),
            Layer.of(arrays["mixer"], arrays["mixer_bias"] * HIDDEN_ONE),
            Layer.of(arrays["decoder"] / HIDDEN_ONE, arrays["decoder_bias"]),
            aligned(arrays["direct"]),
        )


@inline
def _squeezed(value: np.ndarray) -> np.ndarray:
    return magnitude(value) / (SQUEEZE + magnitude(value))


@bare
def describe(
    places: np.ndarray,
    facts: np.ndarray,
    step: float,
    flatness: float,
    joint: bool,
    correlations: np.ndarray,
    inputs: np.ndarray,
) -> None:
    """Turn some patches' products with the atoms into their members', in σ, and fill the network's inputs."""
    atoms = correlations.shape[2]
    for n in range(len(places)):
        i, j = places[n, 0], places[n, 1]
        unit, share = np.float32(1) / peek(facts, (i, j, SIGMA)), peek(facts, (i, j, SHARE))
        store(inputs, (n, 0), load(facts, (i, j, 0)) * INPUT_ONE)
        # The flat atom, whose pixels are 1 over `flatness`, codes only what the level that is already drawn lacks.
        flat, own = peek(facts, (i, j, MEAN)) * np.float32(flatness), peek(facts, (i, j, OWN)) * np.float32(flatness)
        for k in range(0, atoms, LANES):
            products, part = load(correlations, (n, 0, k)), splat(0)
            mean = if_less(ramp() + k, 1, flat, products * step) * unit
            if joint:
                part = if_less(ramp() + k, 1, own, (load(correlations, (n, 1, k)) - products) * step) * unit
            store(correlations, (n, 0, k), mean)
            store(correlations, (n, 1, k), part)
            store(inputs, (n, TOLD + k), _squeezed(mean) * INPUT_ONE)
            store(inputs, (n, TOLD + atoms + k), _squeezed(part * share) * INPUT_ONE if joint else part)


@bare
def expect(
    places: np.ndarray,
    facts: np.ndarray,
    direct: np.ndarray,
    caution: float,
    joint: bool,
    correlations: np.ndarray,
    outputs: np.ndarray,
    state: Pursuit,
    first: int,
) -> None:
    """Start some patches' pursuits, from `first` on in the state, with what the network's outputs expect of them."""
    atoms = correlations.shape[2]
    for i in range(len(places)):
        n, told = first + i, facts[places[i, 0], places[i, 1]]
        share, worth = told[SHARE], told[WORTH]
        for k in range(0, atoms, LANES):
            mean = load(correlations, (i, 0, k))
            z = load(outputs, (n, k)) + load(direct, (k,)) * _squeezed(mean)
            grown = (1 + magnitude(z)) * (1 + magnitude(z))
            ridge = if_less(z, 0, grown, 1 / grown)
            ridge = higher(ridge * caution, lower(ridge, _FIRM))
            odds = worth / ((1 + ridge) * (1 + ridge))  # a lone atom keeps 1 / (1 + ridge) of its coefficient
            store(outputs, (n, k), z)
            store(state.ridge, (n, k), ridge)
            store(state.left, (n, 0, k), mean)
            store(state.odds, (n, 0, k), odds)
            store(state.shares, (n, 0, k), 1)
            if joint:
                part = load(correlations, (i, 1, k))
                z = load(outputs, (n, atoms + k)) + load(direct, (atoms + k,)) * _squeezed(part * share)
                real = 0.5 + 0.55 * z / (1 + magnitude(z))
                store(outputs, (n, atoms + k), z)
                store(state.left, (n, 1, k), part)
                store(state.odds, (n, 1, k), odds * real * real)
                store(state.shares, (n, 1, k), real)
