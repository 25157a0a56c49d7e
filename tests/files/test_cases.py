from pathlib import Path

import pytest

from octstream import InputError
from octstream.files.cases import find_cases


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(*names):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()

    return make


def told(cases):
    return [(case.name, [path.name for path in case.noisy], case.average and case.average.name) for case in cases]


def test_slices_named_in_order(tree):
    tree(
        "study/README.md",
        *(f"study/{n}/{name}" for n in (10, 2) for name in ("1.tif", "2.tif", "Test.TIF", "AVERAGE.tif")),
    )
    expected = [(name, ["1.tif", "Test.TIF", "2.tif"], "AVERAGE.tif") for name in ("2", "10")]
    assert told(find_cases([Path("study/*")], "1, test,2")) == expected
    with pytest.raises(InputError, match=r"cannot tell .*it holds 1\.tif, 2\.tif, AVERAGE\.tif, Test\.TIF.*--noisy"):
        find_cases([Path("study/2")])
    with pytest.raises(InputError, match=r"case 2: .*3 does not exist \(it holds 1\.tif"):
        find_cases([Path("study/2")], "1,2,3")


def test_folders_that_need_no_options(tree):
    tree("a/noisy.npy", "a/average.png", "a/other.png", "b/s10.png", "b/s9.png", "b/average.png", "c/s1.png")
    assert told(find_cases([Path("*")])) == [
        ("a", ["noisy.npy"], "average.png"),
        ("b", ["s9.png", "s10.png"], "average.png"),
        ("c", ["s1.png"], None),
    ]
    assert told(find_cases([Path("b")], "*.png")) == [("b", ["s9.png", "s10.png"], "average.png")]


def test_files_paired_by_name(tree):
    tree("noisy/p1.ome.tif", "noisy/p2.tif", "clean/p1_avg.png", "clean/p2_avg.png", "more/p2.npy")
    assert told(find_cases([Path("noisy/*")], average="clean/{case}_avg")) == [
        ("p1", ["p1.ome.tif"], "p1_avg.png"),
        ("p2", ["p2.tif"], "p2_avg.png"),
    ]
    with pytest.raises(InputError, match="several cases are named p2"):
        find_cases([Path("noisy/*"), Path("more/*")])
    with pytest.raises(InputError, match=r"could be any of p1_avg\.png, p2_avg\.png"):
        find_cases([Path("noisy/*")], average="clean/*")


def test_the_pictured_slice_is_never_guessed(tree):
    tree("a.tif")
    (case,) = find_cases([Path("a.tif")])
    assert (case.pictured(5), case.pictured(4, 1)) == (2, 1)
    for arguments in ((4,), (4, 4), (4, -1)):
        with pytest.raises(InputError, match="--slice"):
            case.pictured(*arguments)
