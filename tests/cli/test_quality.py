import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import octstream
from octstream.model.scan import BOUNDARIES
from octstream.simulate.look import Look
from octstream.simulate.phantom import Phantom
from octstream.tasks.quality.shares import Truth

EYE = Phantom(5, 160, 224, depth_um=6, slice_um=20, shift_um=150)


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(image).clip(0, 255).astype(np.uint8)).save(path)


@pytest.fixture
def figures(run):
    return lambda *arguments: json.loads(run("quality", *arguments, "--json"))


def test_a_share_is_what_is_left_of_the_truth_whatever_the_noise():
    clean = EYE.clean(2)
    truth = Truth(clean, noisy := EYE.frame(2))
    assert truth.shares(noisy / 2) == pytest.approx(dict.fromkeys(("layering", "texture", "faint"), 0.5), abs=1e-3)
    assert truth.shares(EYE.frame(2, 1))["layering"] == pytest.approx(1, abs=0.05)
    across = truth.shares(gaussian_filter(clean, (0, 5)))
    assert across["texture"] < 0.3 and across["layering"] > 0.7


def test_the_image_figures_of_each_setting_and_of_another_tool(figures, run):
    for name, image in zip(("1", "2", "3", "4", "5", "average"), (*EYE.volume(), EYE.clean(2)), strict=True):
        save(f"pairs/a/{name}.png", image)
    rows = figures("image", "pairs", "--upsample", 1, "--upsample", 2, "--compare", "input=pairs/{case}/3.png")
    error = octstream.enhance(EYE.volume()).enhanced[2] - np.rint(EYE.clean(2))
    ours = rows["pairs, upsample 1"]
    assert ours["psnr"] == pytest.approx(10 * np.log10(255**2 / np.mean(error**2)), abs=0.01)
    assert ours["psnr"] > rows["pairs, upsample 2"]["psnr"] > rows["pairs, input"]["psnr"]
    assert ours["focus"] > 0.3 > ours["ghost"] and (rows["pairs, input"]["faint"], rows["pairs, input"]["drift"]) == (
        1,
        0,
    )
    assert figures("known", "pairs")["pairs"]["gain"] > 5 and figures("layers", "pairs")["pairs"]["repeat"] < 1
    changed = figures("scanners", "pairs")
    assert changed["pairs, other pixel types"]["levels"] < 1 and changed["pairs, upside down"]["rows"] < 1
    assert "no scans" in run("quality", "image", ".", code=2)


def test_the_layer_figures_count_a_known_error(figures):
    eye = Phantom(1, 240, 224, depth_um=6, subretinal=1, shift_um=300, look=Look(frames=10))
    save("drawn/a.png", eye.frame(0))
    result = octstream.enhance(eye.frame(0))
    save("drawn/fluid/a.png", 255 * np.isin(result.fluid[0], (1, 2)))
    Path("drawn/second").mkdir()
    for path, rows in (("a.csv", 2), ("second/a.csv", 6)):
        np.savetxt(
            f"drawn/{path}", result.boundaries[0].T + rows, "%.2f", ",", header=",".join(BOUNDARIES), comments=""
        )
    row = figures("layers", "drawn")["drawn"]
    assert [row[name] for name in ("error", "second", "graders", "fluid")] == pytest.approx([2, 4, 0.5, 1], abs=0.01)


def test_a_volume_is_spoiled_in_each_way(figures, run):
    for index, frame in enumerate(EYE.volume()):
        save(f"volume/{index}.png", frame)
    rows = figures("verdicts", "volume")
    assert rows["volume, as it is"]["good"] == rows["volume, blink"]["blink"] == 1
    assert 0 < figures("known", "volume")["volume"]["capillaries"] < 1.1
    assert run("quality", "layers", "volume").split()[:3] == ["found", "jumps", "volume"]
    assert "a folder for each case" in run("quality", "image", "volume", code=2)
