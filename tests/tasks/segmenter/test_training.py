from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octstream.segment import networks
from octstream.tasks.segmenter.samples import bands, batches, overviews


@pytest.mark.parametrize(("draw", "name", "curves"), [(overviews, "finder", 4), (bands, "tracer", 8)])
def test_the_shipped_networks_fit_the_samples_that_are_drawn_today(draw, name, curves):
    """If this fails, the pictures or their truth have changed, and the weights must be made again."""
    errors = []
    for (image,), (rows,), _ in islice(batches(draw, 1, 10**8), 200):
        assert np.isfinite(image).all()
        packed = networks.run(name, image)
        found = np.array([networks.unpacked(packed, curve).argmax(axis=1) for curve in range(curves)])
        errors += abs(found + 0.5 - rows)[np.isfinite(rows)].tolist()
    assert np.median(errors) < 0.6 and np.mean(np.array(errors) < 3) > 0.85


def test_samples_are_seeded():
    for first, second in zip(next(batches(bands, 2)), next(batches(bands, 2)), strict=True):
        assert_array_equal(first, second)


def test_a_few_steps_lower_the_loss_and_the_export_runs_as_the_network_does(tmp_path):
    torch = pytest.importorskip("torch", reason="training needs the train extra")
    from octstream.segment.runtime import onnxruntime
    from octstream.tasks.segmenter import training

    image, rows, scale = map(torch.from_numpy, next(batches(overviews, 8, 10**8)))
    before, after = (training.train("finder", steps) for steps in (1, 30))
    losses = [training.COURSES["finder"].loss(net(image[:, None]), rows, scale) for net in (before, after)]
    assert losses[1] < 0.9 * losses[0]
    training.export("finder", after, tmp_path / "finder.onnx")
    (packed,) = onnxruntime.InferenceSession(tmp_path / "finder.onnx").run(None, {"image": image[:1, None].numpy()})
    odds = networks.ODDS_STEP * (packed - float(networks.EVEN_ODDS))
    assert abs(odds - after(image[:1, None]).detach().numpy()).mean() < 0.2
