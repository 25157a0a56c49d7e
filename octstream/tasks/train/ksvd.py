"""K-SVD (Aharon, Elad and Bruckstein 2006), and the semi-coupled pair of dictionaries that interpolation needs."""

import numpy as np

from octstream.denoise.ssr.published_coding import sparse_codes

ROUNDS = 12
RIDGE = 0.01  # β of equation 6, relative to the codes' mean energy for an atom


def ksvd(patches: np.ndarray, count: int, sparsity: int, random: np.random.Generator) -> np.ndarray:
    """`count` unit atoms, as rows, of which `sparsity` at a time best make up the rows of `patches` (equation 4).

    Each atom is updated by one step of the power method in place of a full SVD (Rubinstein et al. 2008).
    """
    patches = patches.astype(np.float32)
    energy = np.square(patches, dtype=float).sum(axis=1)
    atoms = patches[random.choice(len(patches), count, replace=False, p=energy / energy.sum())]
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    for _ in range(ROUNDS):
        codes = np.asfortranarray(sparse_codes(patches, atoms, sparsity))
        residual = patches - codes @ atoms
        worst = iter(np.argsort(-np.square(residual).sum(axis=1)))
        for k in range(count):
            (users,) = np.nonzero(codes[:, k])
            if len(users) < 3:  # an idle atom takes the patch that is served worst
                idle = patches[next(worst)]
                atoms[k] = idle / np.linalg.norm(idle) if idle.any() else atoms[k]
                continue
            error = residual[users] + np.outer(codes[users, k], atoms[k])
            atom = codes[users, k] @ error
            atoms[k] = atom / np.linalg.norm(atom)
            residual[users] = error - np.outer(error @ atoms[k], atoms[k])
    return atoms


def mapping(low_codes: np.ndarray, high_codes: np.ndarray) -> np.ndarray:
    """The ridge regression M of equation 7, as (low atom, high atom): `low_codes @ M` estimates `high_codes`."""
    gram = low_codes.T.astype(float) @ low_codes
    ridge = RIDGE * np.trace(gram) / len(gram)
    return np.linalg.solve(gram + ridge * np.eye(len(gram)), low_codes.T @ high_codes).astype(np.float32)
