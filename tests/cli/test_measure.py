import csv
import re
import shutil
import zipfile
from pathlib import Path

import pytest

import octstream
from octstream.simulate.phantom import Phantom
from tests.measure.truth import declaring, result_of, stored

EYE = Phantom(21, 100, 64, depth_um=8, slice_um=300, eye="OS")
NAME = "=1+1 <script>Zoë</script>"


def table(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def test_a_tree_gives_a_row_for_each_eye(run):
    stored(Path("study/10/OS.ome.zarr"), result_of(EYE), NAME)
    stored(Path("study/9/OS.ome.zarr"), declaring(result_of(EYE), eye=None))
    shutil.copytree("study/9", "study/broken")
    next(
        path
        for path in Path("study/broken/OS.ome.zarr/boundaries").rglob("*")
        if path.name[0] in "c0" and path.is_file()
    ).unlink()
    zipfile.ZipFile(Path(__file__).parents[1] / "formats/format-1.zip").extractall("study/old")

    said = run("measure", "study", "study/9", "out.csv", code=1)
    unsided, whole, broken, old, _ = table("out.csv")
    assert "Failed: study/broken/OS.ome.zarr" in said and "1 scan: The eye is not known" in said
    expected = octstream.measure("study/10/OS.ome.zarr")
    assert list(whole) == list(expected) and float(whole["nfl_n2_um"]) == expected["nfl_n2_um"]
    assert [whole[key] for key in ("scan", "volume", "eye", "fluid_1_mm3", "rnfl_g_um")] == [
        "study/10/OS.ome.zarr", f"'{NAME}", "OS", "0", "",
    ]  # fmt: skip
    assert (unsided["retina_c_um"], unsided["retina_n1_um"]) == (whole["retina_c_um"], "")
    assert broken["causes"] and broken["retina_c_um"] == old["retina_c_um"] == "" and "no confidence" in old["causes"]

    run(
        "measure",
        "study/9/*.zarr",
        "sided.csv",
        "--eye",
        "os",
        "--fovea",
        f"{whole['fovea_slice']},{whole['fovea_ascan']}",
    )
    assert float(table("sided.csv")[0]["nfl_n2_um"]) == pytest.approx(expected["nfl_n2_um"], abs=0.2)
    for arguments, cause in [
        (("study", "out.csv"), "already exists"),
        (("study", "study/9"), "the last name is the output"),
        (("study", "a.html"), "for one eye"),
        (("study", "a.csv", "--fovea", "1,2"), "for one eye"),
        (("out.csv", "a.csv"), "not an octstream store"),
        (("absent", "a.csv"), "does not exist"),
    ]:
        assert cause in run("measure", *arguments, code=2)


@pytest.mark.parametrize("declared", [{}, {"pattern": "circle"}, {"spacing_um": None, "eye": None}])
def test_the_page_needs_nothing_else_and_shows_the_figures(run, declared):
    store = stored(Path("eye.ome.zarr"), declaring(result_of(EYE), **declared), NAME)
    run("measure", store, "eye.html")
    page, row = Path("eye.html").read_text(encoding="utf-8"), octstream.measure(store)
    assert "<script" not in page and "&lt;script&gt;Zoë" in page and "not for diagnosis" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "nan" not in re.sub(r'data:[^"]*|dominant', "", page)
    if not declared:  # nasal is on the left in a left eye
        assert re.search(rf'<text x="-2250" y="0"[^>]*>{row["retina_n2_um"]:.0f}<', page)
    elif "pattern" in declared:
        assert f"<td>{row['rnfl_g_um']:.0f}</td>" in page
    else:
        assert "is not known. Give the spacing" in page
