import csv
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import octstream
from octstream.simulate.phantom import Phantom

SLICES = ("1", "2", "test", "3", "4")
NOISY = ("--noisy", ",".join(SLICES))


def make_case(name, seed, drop=0):
    """Five noisy slices and the truth of the middle one, which may lie `drop` rows too low."""
    eye, folder = Phantom(slices=5, depth=128, width=160, seed=seed), Path("study", name)
    folder.mkdir(parents=True)
    volume, truth = eye.volume(), np.rint(eye.clean(2)).astype(np.uint8)
    for stem, image in zip((*SLICES, "average", "truth"), (*volume, np.roll(truth, drop, 0), truth), strict=True):
        Image.fromarray(image).save(folder / f"{stem}.tif")
    return volume, truth


def sheet(name="scores", folder="evaluation"):
    return list(csv.DictReader(Path(folder, f"{name}.csv").read_text("utf-8").splitlines()))


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_scores_are_those_of_the_middle_slice_of_the_thinned_stack(run, factor):
    volume, truth = make_case("a", 1)
    Path("study/a/regions.json").write_text('{"background": [0, 0, 50, 8], "foreground": [[10, 60, 40, 9]]}')
    run("evaluate", "study/a", *NOISY, "--upsample", factor, "--registered")
    baseline, ours = sheet()
    result = octstream.enhance(volume[..., ::factor], upsample=factor).enhanced[2].astype(float)
    box = result[60:69, 10:50]
    assert (baseline["method"], ours["method"]) == ("noisy" if factor == 1 else "bicubic", "ssr default")
    assert float(ours["psnr"]) == pytest.approx(10 * np.log10(255**2 / np.mean((result - truth) ** 2)), abs=1e-3)
    assert float(ours["msr"]) == pytest.approx(box.mean() / box.std(), abs=1e-3)


def test_a_scan_that_really_skipped_ascans_is_used_as_it_is(run):
    volume, _ = make_case("a", 1)
    np.save("study/a/noisy.npy", volume[..., ::2])
    run("evaluate", "study/a", "--upsample", 2, "--registered", "-o", "real")
    run("evaluate", "study/a", *NOISY, "--upsample", 2, "--registered")
    assert [row["psnr"] for row in sheet(folder="real")] == [row["psnr"] for row in sheet()]
    assert "2 or 4 times as wide with --upsample" in run("evaluate", "study/a", "-o", "plain", code=2)


def test_the_reference_is_registered_unless_it_is_said_to_be(run):
    make_case("a", 1, drop=4)
    run("evaluate", "study/a", *NOISY, "--compare", "truth=truth")
    run("evaluate", "study/a", *NOISY, "--compare", "truth=truth", "--registered", "-o", "as is")
    assert float(sheet()[-1]["psnr"]) > max(33, float(sheet(folder="as is")[-1]["psnr"]) + 8)


def test_a_study_gets_tables_tests_and_one_report_in_which_names_are_text(run):
    for seed, name in enumerate(("1", "2", "3", "10", "a&b", "=x")):
        make_case(name, seed)
    said = run("evaluate", "study/*", *NOISY, "--compare", "<b>truth=study/{case}/truth.tif", "--registered")
    assert re.search(r"noisy vs ssr default +0\.031", said)
    assert len(sheet()) == 18
    assert [row["method"] for row in sheet("summary")] == ["noisy", "ssr default", "<b>truth"]
    assert float(sheet("wilcoxon")[0]["psnr_p"]) == 2 / 2**6
    page = Path("evaluation/report.html").read_text("utf-8")
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 24
    assert "&lt;b&gt;truth" in page
    assert "<b>truth" not in page
    summary = {row[0]: row[1:] for row in (re.findall("<td(.*?)</td>", line) for line in page.splitlines()) if row}
    marked = {name[1:]: ["best" in cell for cell in cells] for name, cells in summary.items()}
    assert marked["&lt;b&gt;truth"][0] and not marked["ssr default"][0] and not any(marked["noisy"])
    assert page.count("higher is better") == 3 and page.count("1 is best") == 2
    assert "already exists" in run("evaluate", "study/*", *NOISY, code=2)


def test_without_an_average_there_are_msr_and_cnr(run):
    np.save("eye.npy", make_case("a", 1)[0])
    assert "1 case had none" in run("evaluate", "eye.npy")
    noisy, ours = sheet()
    assert (ours["psnr"], ours["axial"]) == ("", "")
    assert float(ours["cnr"]) > float(noisy["cnr"]) > 0


def test_results_that_cannot_be_compared_are_refused(run):
    _, truth = make_case("a", 1)
    for result, cause in [(truth / 255, "another intensity scale"), (truth[:, :80], "must be 128×160")]:
        np.save("study/a/theirs.npy", result)
        assert cause in run("evaluate", "study/a", *NOISY, "--compare", "tool=theirs", code=2)
    assert "nothing does not exist" in run("evaluate", "study/a", *NOISY, "--compare", "tool=nothing", code=2)
    assert "a new label" in run("evaluate", "study/a", *NOISY, "--compare", "theirs.npy", code=2)
    assert not Path("evaluation").exists()
