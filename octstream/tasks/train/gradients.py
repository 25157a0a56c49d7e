"""How the error of the finished image changes with each array of the learned coder.

The forward pass is the coder itself, so what is trained is exactly what runs. The chosen atoms are held fixed, and the
rest is differentiated by hand, which is why training needs no framework.
"""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octstream.denoise.cells import tapered
from octstream.denoise.ssr.coder import SHARE, SIGMA, SQUEEZE, Coder
from octstream.denoise.ssr.pursuit import Pursuit
from octstream.kernels.jit import kernel
from octstream.kernels.plane import plane
from octstream.kernels.simd import LANES, load, store
from octstream.tasks.train.lessons import Batch

_LEAST_ERROR = 0.04  # in σ²: a crop's loss is the logarithm of its error plus this, so that clean and noisy ones count


def gradients(coder: Coder, arrays: Mapping[str, np.ndarray], batch: Batch) -> tuple[float, dict[str, np.ndarray]]:
    """The loss, and its gradient for each of the `arrays` that `coder` was made of."""
    settings, tables, atoms = coder.settings, coder.tables, coder.settings.atoms
    result = plane((len(batch.own), batch.wanted.shape[2]))
    result[...] = 0
    (ends, places, around), work, state = coder.add_coded(
        batch.own, batch.window, batch.regions, batch.facts, result, keep=True
    )
    known = np.isfinite(batch.wanted)
    error = np.where(known, result.reshape(known.shape) - batch.wanted, np.float32(0))
    pixels = np.maximum(known.sum(axis=(1, 2)), 1)
    energies = np.einsum("nzx,nzx,nzx->n", error, error, batch.weights) / pixels + _LEAST_ERROR
    error *= batch.weights
    error *= (2 / (len(error) * pixels * energies)).astype(np.float32)[:, None, None]

    def patches(image: np.ndarray, factor: int = 1) -> np.ndarray:
        (rows, columns), windows = settings.cell, sliding_window_view(image, np.multiply(settings.patch, (1, factor)))
        return windows[::rows, :: columns * factor][places[:, 0] - 1, places[:, 1] - 1].reshape(len(places), -1)

    found = {name: np.zeros_like(array) for name, array in arrays.items()}
    runs = [slice(first, last) for first, last in zip([0, *ends[:-1]], ends, strict=True)]
    sigma, share = (batch.facts[places[:, 0], places[:, 1], fact, None] for fact in (SIGMA, SHARE))

    # From the image back to the fused codes.
    drawn, taper = arrays["drawn"], np.outer(*map(tapered, arrays["drawn"].shape[2:])).astype(np.float32)
    errors, by_code = patches(error.reshape(result.shape), coder.upsample), np.empty((len(places), atoms), np.float32)
    for region, run in enumerate(runs):
        by_code[run] = errors[run] @ (drawn[region] * taper).reshape(atoms, -1).T * sigma[run]

    # Through the pursuit, and then the network.
    fused, codes, by_correlation, by_output = _through_pursuit(state, work.outputs, by_code)
    found["decoder"], found["direct"] = work.mixed.T @ by_output, (by_output * work.inputs[:, : 2 * atoms]).sum(axis=0)
    by_mixed = by_output @ tables.decoder.T * (work.mixed > 0)
    found["mixer"], found["mixer_bias"] = work.pooled.T @ by_mixed, by_mixed.sum(axis=0)
    by_encoded = _through_context(by_mixed @ tables.mixer.T, around, work.encoded, tables.context, found["context"])
    found["encoder"] = work.inputs.T @ by_encoded
    by_input = by_encoded @ tables.encoder.T
    by_gram = by_correlation.copy()
    _through_inputs(by_input, by_output, tables.direct, work.correlations, share, by_correlation)

    by_correlation /= sigma[:, :, None]
    own, window, by_own = patches(batch.own), patches(batch.window), by_correlation[:, 1]
    by_window = by_correlation[:, 0] - by_own
    fused *= sigma
    for region, run in enumerate(runs):
        gram = by_gram[run].reshape(-1, atoms).T @ codes[run].reshape(-1, atoms)
        by_atom = by_window[run].T @ window[run] + by_own[run].T @ own[run]
        by_atom -= (gram + gram.T) @ arrays["atoms"][region].reshape(atoms, -1)
        found["atoms"][region] = by_atom.reshape(atoms, *settings.patch)
        found["drawn"][region] = (fused[run].T @ errors[run]).reshape(drawn.shape[1:]) * taper
        found["encoder_bias"][region] = by_encoded[run].sum(axis=0)
        found["decoder_bias"][region] = by_output[run].sum(axis=0)

    # The flat atom is fixed, and the others keep no mean and unit length.
    by_atoms = found["atoms"]
    by_atoms -= by_atoms.mean(axis=(2, 3), keepdims=True)
    by_atoms -= arrays["atoms"] * (by_atoms * arrays["atoms"]).sum(axis=(2, 3), keepdims=True)
    by_atoms[:, 0] = 0
    return float(np.log(energies).mean()), found


@kernel
def _through_pursuit(
    state: Pursuit, outputs: np.ndarray, by_code: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The fused code and the members' codes over all the atoms; the gradients for the correlations and the outputs."""
    count, atoms = by_code.shape
    basis, scales, chosen, shares = state.basis, state.scales, state.chosen, state.shares
    fused, by_output = np.zeros((count, atoms), np.float32), np.zeros((count, 2 * atoms), np.float32)
    codes, by_correlation = np.zeros((count, 2, atoms), np.float32), np.zeros((count, 2, atoms), np.float32)
    u, v = np.empty(chosen.shape[1], np.float32), np.empty(chosen.shape[1], np.float32)
    for n in range(count):
        steps = np.int64(state.counts[n])
        for i in range(steps):  # the pursuit's own system is solved again, by its Cholesky factor
            pick = chosen[n, i]
            a, b = by_code[n, pick], by_code[n, pick] * shares[n, 1, pick]
            for j in range(i):
                a, b = a - basis[n, j, pick] * u[j], b - basis[n, j, pick] * v[j]
            u[i], v[i] = a * scales[n, i], b * scales[n, i]
        for i in range(steps - 1, -1, -1):
            pick, a, b = chosen[n, i], u[i] * scales[n, i], v[i] * scales[n, i]
            for j in range(i):
                u[j], v[j] = u[j] - basis[n, j, pick] * a, v[j] - basis[n, j, pick] * b
            mean, own = state.codes[n, 0, i], state.codes[n, 1, i]
            fused[n, pick], codes[n, 0, pick], codes[n, 1, pick] = state.fused[n, i], mean, own
            by_correlation[n, 0, pick], by_correlation[n, 1, pick] = a, b
            z, grown = outputs[n, pick], 1 + abs(outputs[n, pick])
            by_output[n, pick] = (a * mean + b * own) * 2 * (grown if z < 0 else 1 / grown**3)
            by_output[n, atoms + pick] = by_code[n, pick] * own * 0.55 / (1 + abs(outputs[n, atoms + pick])) ** 2
    return fused, codes, by_correlation, by_output


@kernel
def _through_context(
    by_pooled: np.ndarray, around: np.ndarray, encoded: np.ndarray, context: np.ndarray, by_context: np.ndarray
) -> np.ndarray:
    by_encoded = np.zeros(encoded.shape, np.float32)
    for n in range(len(around)):
        for j in range(9):
            other = around[n, j]
            for k in range(0, encoded.shape[1], LANES):
                here = load(by_pooled, (n, k))
                store(by_encoded, (other, k), load(by_encoded, (other, k)) + here * load(context, (j, k)))
                store(by_context, (j, k), load(by_context, (j, k)) + here * load(encoded, (other, k)))
    return by_encoded * (encoded > 0)


@kernel
def _through_inputs(
    by_input: np.ndarray,
    by_output: np.ndarray,
    direct: np.ndarray,
    correlations: np.ndarray,
    shares: np.ndarray,
    by_correlation: np.ndarray,
) -> None:
    atoms, squeeze = correlations.shape[2], np.float32(SQUEEZE)
    for n in range(len(correlations)):
        for k in range(atoms):
            mean, own = correlations[n, 0, k], correlations[n, 1, k] * shares[n, 0]
            by_mean = (by_input[n, k] + by_output[n, k] * direct[k]) * np.sign(mean)
            by_own = (by_input[n, atoms + k] + by_output[n, atoms + k] * direct[atoms + k]) * np.sign(own)
            by_correlation[n, 0, k] += by_mean * squeeze / (squeeze + abs(mean)) ** 2
            by_correlation[n, 1, k] += by_own * shares[n, 0] * squeeze / (squeeze + abs(own)) ** 2
