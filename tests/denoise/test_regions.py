import numpy as np
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans

from octstream.denoise import regions
from octstream.denoise.settings import Background
from octstream.denoise.survey import slopes
from octstream.kernels.plane import as_plane, blur
from octstream.prepare.noise import Noise

random = np.random.default_rng(0)
NOISE = Noise(np.linspace(50, 210, 5), np.array([10.0, 20, 30, 30, 30]))
SETTINGS = Background(blur=(1.5, 2.5), dim=(0.1, 0.2), detail=(4, 3), texture=1.3)


def find(cells, retina=(1e6, -1e6)):
    extent, strips = np.repeat(np.reshape(retina, (2, 1)), cells.shape[1], axis=1), as_plane(cells.repeat(4, axis=0).T)
    return regions.find_regions(strips, strips, (8.0, 8.0), NOISE, extent.astype(float), SETTINGS, 1.0)


def test_dark_and_bright_are_the_two_means_outside_the_retina():
    cells = random.normal(50, 2, (60, 41))
    cells[10:20] = 200
    cells[20:40] += np.linspace(80, 10, 20)[:, None]
    found = find(cells, retina=(40, 80))
    soft, outside = blur(as_plane(cells), 1.0, 1.2), found.retina < 0.01
    centres = KMeans(2, random_state=0).fit(soft[outside][:, None]).cluster_centers_
    assert_allclose(soft - found.brightness, centres.mean(), atol=1)
    assert_allclose(found.variance, np.interp(soft, NOISE.levels, NOISE.sigmas) ** 2, rtol=1e-4)
    assert (found.tissue[10:26] == 1).all() and (found.tissue[45:] == 0).all()
    assert_allclose(found.background[:6], 50, atol=1.5)  # none of the retina's brightness bleeds into it


def test_noise_alone_is_all_dark_but_a_floater_in_it_is_tissue():
    cells = random.normal(50, 10 / 32**0.5, (60, 41))
    found = find(cells)
    assert (found.brightness < 0).all() and found.tissue.max() == 0
    assert found.background.std() < 0.25 * cells.std()
    cells[30, 20] += 25
    assert find(cells).tissue[30, 20] == 1


def test_slopes_pass_from_one_boundarys_to_the_next():
    x, rows = np.arange(40) * 8.0, np.arange(0, 300, 2)
    boundaries = np.array([*[40 + 0 * x] * 4, *[100 + 0.25 * x] * 4])
    expected = [np.interp(rows, boundaries[[0, 7], strip], [0, 0.25]) for strip in range(1, 40, 2)]
    assert_allclose(slopes(boundaries, rows, 320, 8).T, expected, atol=1e-6)
