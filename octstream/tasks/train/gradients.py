"""How the error of the finished image changes with each array of the learned coder.

The forward pass is the coder itself, so what is trained is exactly what runs. The chosen atoms are held fixed, and the
rest is differentiated by hand, which is why training needs no framework.
"""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octstream.denoise.cells import tapered
from octstream.denoise.ssr.coder import Coder
from octstream.denoise.ssr.network import HIDDEN_ONE, INPUT_ONE, SQUEEZE
from octstream.denoise.ssr.patches import AROUND, JOINT, SHARE, SIGMA, TOLD, Listing, neighbour
from octstream.denoise.ssr.pursuit import Pursuit
from octstream.kernels.jit import kernel
from octstream.kernels.plane import plane
from octstream.kernels.simd import LANES, if_less, load, magnitude, store
from octstream.tasks.train.lessons import Batch

_LEAST_ERROR = 0.04  # in σ²: a crop's loss is the logarithm of its error plus this, so that clean and noisy ones count


def gradients(coder: Coder, arrays: Mapping[str, np.ndarray], batch: Batch) -> tuple[float, dict[str, np.ndarray]]:
    """The loss, and its gradient for each of the `arrays` that `coder` was made of."""
    settings, atoms, planes = coder.settings, coder.settings.atoms, batch.planes
    result = plane((len(planes.own), batch.wanted.shape[2]))
    result[...] = 0
    listing, work, state = coder.add_and_keep(planes, batch.regions, batch.facts, result)
    ends, places = listing.ends[1::2], listing.places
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
    sigma, share, joint = (batch.facts[places[:, 0], places[:, 1], fact, None] for fact in (SIGMA, SHARE, JOINT))

    # From the image back to the fused codes.
    drawn, taper = arrays["drawn"], np.outer(*map(tapered, arrays["drawn"].shape[2:])).astype(np.float32)
    errors, by_code = patches(error.reshape(result.shape), coder.upsample), np.empty((len(places), atoms), np.float32)
    for region, run in enumerate(runs):
        by_code[run] = errors[run] @ (drawn[region] * taper).reshape(atoms, -1).T * sigma[run]

    # Through the pursuit, and then the network.
    fused, codes, by_correlation, by_output = _through_pursuit(state, joint, work.outputs, by_code)
    inputs = work.inputs * np.float32(1 / INPUT_ONE)
    pooled, mixed = (hidden * np.float32(1 / HIDDEN_ONE) for hidden in (work.pooled, work.mixed))
    found["decoder"], by_mixed = mixed.T @ by_output, by_output @ arrays["decoder"].T * (mixed > 0)
    found["mixer"], found["mixer_bias"] = pooled.T @ by_mixed, by_mixed.sum(axis=0)
    by_pooled = by_mixed @ arrays["mixer"].T
    by_encoded = _through_context(by_pooled, listing, work.encoded, arrays["context"], found["context"])
    found["encoder"], by_input = np.roll(inputs.T @ by_encoded, -TOLD, axis=0), by_encoded @ arrays["encoder"].T
    by_gram = by_correlation.copy()
    _through_inputs(by_input, by_output, arrays["direct"], work.correlations, share, by_correlation, found["direct"])

    by_correlation *= planes.step / sigma[:, :, None]
    own, window, by_own = *(patches(image).astype(np.float32) for image in planes[:2]), by_correlation[:, 1]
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
    state: Pursuit, joint: np.ndarray, outputs: np.ndarray, by_code: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The fused code and the members' codes over all the atoms; the gradients for the correlations and the outputs."""
    count, atoms = by_code.shape
    basis, chosen, shares, scales = state.basis, state.chosen, state.shares, np.empty(state.fused.shape[1], np.float32)
    fused, by_output = np.zeros((count, atoms), np.float32), np.zeros((count, 2 * atoms), np.float32)
    codes, by_correlation = np.zeros((count, 2, atoms), np.float32), np.zeros((count, 2, atoms), np.float32)
    u, v = np.empty(chosen.shape[1], np.float32), np.empty(chosen.shape[1], np.float32)
    for n in range(count):
        steps, both = np.int64(state.counts[n]), joint[n, 0] > 0
        for i in range(steps):  # the pursuit's own system is solved again, by its Cholesky factor
            pick = chosen[n, i]
            a, b = by_code[n, pick], by_code[n, pick] * shares[n, 1, pick] if both else np.float32(0)
            for j in range(i):
                a, b = a - basis[n, j, pick] * u[j], b - basis[n, j, pick] * v[j]
            # The factor's diagonal d has d² = d × the atom's own entry in the basis + its ridge.
            half = basis[n, i, pick] / 2
            scales[i] = 1 / (half + np.sqrt(half * half + state.ridge[n, pick]))
            u[i], v[i] = a * scales[i], b * scales[i]
        for i in range(steps - 1, -1, -1):
            pick, a, b = chosen[n, i], u[i] * scales[i], v[i] * scales[i]
            for j in range(i):
                u[j], v[j] = u[j] - basis[n, j, pick] * a, v[j] - basis[n, j, pick] * b
            mean = state.left[n, 0, pick] / state.ridge[n, pick]
            own = state.left[n, 1, pick] / state.ridge[n, pick] if both else np.float32(0)
            fused[n, pick], codes[n, 0, pick], codes[n, 1, pick] = state.fused[n, i], mean, own
            by_correlation[n, 0, pick], by_correlation[n, 1, pick] = a, b
            z, grown = outputs[n, pick], 1 + abs(outputs[n, pick])
            by_output[n, pick] = (a * mean + b * own) * 2 * (grown if z < 0 else 1 / grown**3)
            by_output[n, atoms + pick] = by_code[n, pick] * own * 0.55 / (1 + abs(outputs[n, atoms + pick])) ** 2
    return fused, codes, by_correlation, by_output


@kernel
def _through_context(
    by_pooled: np.ndarray, listing: Listing, encoded: np.ndarray, context: np.ndarray, by_context: np.ndarray
) -> np.ndarray:
    by_encoded = np.zeros(encoded.shape, np.float32)
    for n in range(len(encoded)):
        for j in range(AROUND):
            other = neighbour(listing, n, j)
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
    by_direct: np.ndarray,
) -> None:
    atoms = correlations.shape[2]
    for n in range(len(correlations)):
        for m in range(2):
            scale = shares[n, 0] if m else np.float32(1)
            for k in range(0, atoms, LANES):
                value, output = load(correlations, (n, m, k)) * scale, m * atoms + k
                by_z, size = load(by_output, (n, output)), magnitude(value)
                by_size = load(by_input, (n, output)) + by_z * load(direct, (output,))
                slope = (
                    if_less(0, value, scale, if_less(value, 0, -scale, 0))
                    * SQUEEZE
                    / ((SQUEEZE + size) * (SQUEEZE + size))
                )
                store(by_correlation, (n, m, k), load(by_correlation, (n, m, k)) + by_size * slope)
                store(by_direct, (output,), load(by_direct, (output,)) + by_z * size / (SQUEEZE + size))
