import numpy as np
import pytest


@pytest.fixture
def volume():
    """Twelve slices in which every pixel differs, so that any change of order, axis or depth shows."""
    return np.random.default_rng(0).integers(0, 2**16, (12, 20, 24), np.uint16)


@pytest.fixture
def cut():
    def keep(path, share):
        whole = path.read_bytes()
        path.write_bytes(whole[: int(len(whole) * share)])
        return path

    return keep
