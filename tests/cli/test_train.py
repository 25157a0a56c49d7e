import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from PIL import Image

import octstream
from octstream.files.boundaries import COLUMNS, read_boundaries, write_table
from octstream.pipeline.profile import Profile, Settings
from octstream.simulate.phantom import Phantom
from octstream.tasks.train import dictionaries as learning
from octstream.tasks.train import profiles

QUICK = ("--like", "small", "--factors", 1)


@cache
def eye(seed):
    """The phantom, a noisy frame, and an average."""
    phantom = Phantom(slices=1, depth=192, width=320, seed=seed, drusen=6 * (seed % 2), fluid=3 * (seed == 2))
    average = phantom.clean(0) + np.random.default_rng(seed).normal(0, 5, (192, 320))
    return phantom, phantom.frame(0), average.astype(np.uint8)


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


@pytest.fixture(autouse=True)
def study(run, monkeypatch):
    """Three pairs, and settings that are quick to train."""
    monkeypatch.setattr(learning, "PATCHES", 600)
    for seed, name in enumerate(("Doe", "Roe", "Poe")):
        save(f"study/{name}/noisy.png", np.roll(eye(seed)[1], 3, axis=0))
        save(f"study/{name}/average.png", eye(seed)[2])
        save(f"averages/{name}.png", eye(seed)[2])
    table = Profile.load("paper").table
    table["description"] = "Of Doe"
    for name in ("denoise", "upsample_2"):
        table[name]["coding"] |= {"atoms": 8, "dark_atoms": 8}
    del table["upsample_4"]
    Path("small").mkdir()
    Path("small/profile.toml").write_text(tomli_w.dumps(table))


def arrays(folder):
    return Path(folder, "arrays.npz").read_bytes()


def test_pairs_make_a_profile_that_enhances_at_every_factor_and_names_nobody(run):
    assert "from 3 of 3 B-scans" in run("train", "study/*", "-o", "mine", "--steps", 20)
    assert sorted(path.name for path in Path("mine").iterdir()) == sorted(profiles.FILES)
    assert not any(word in Path("mine/profile.toml").read_text() for word in ("Doe", "study", "mine"))
    phantom, frame, _ = eye(7)
    for factor in (1, 2, 4):
        ours, shipped = (
            (octstream.enhance(frame[:, ::factor], profile=name, upsample=factor).enhanced[0] - phantom.clean(0)).std()
            for name in ("mine", "default")
        )
        assert ours != shipped and ours < 1.08 * shipped
        assert np.asarray(Image.open(Path("mine", profiles.PICTURES[factor]))).std() > 30


def test_the_seed_decides_a_learned_profile_whose_settings_may_be_new(run):
    for name, options in {"one": ("--threads", 1), "three": ("--threads", 3), "other": ("--seed", 1)}.items():
        run("train", "averages", "--factors", 2, "--steps", 3, "-o", name, *options)
    assert arrays("one") == arrays("three") != arrays("other")
    Path("one/profile.toml").write_text(Path("one/profile.toml").read_text().replace("atoms = 48", "atoms = 16"))
    run("train", "averages", "--like", "one", "--steps", 3)
    assert Profile.load("profile").section(2)["atoms"].shape[1] == 16


def test_averages_alone_give_one_profile_as_a_folder_files_or_a_stack(run):
    np.save("stack.npy", [eye(seed)[2] for seed in (0, 2, 1)])
    Path("averages/notes.txt").write_text("")
    assert "3 with made-up speckle" in run("train", "averages", "--like", "small", "--threads", 1)
    assert list(Settings.read("profile").factors) == [1, 2]
    assert "Doe" not in Settings.read("profile").description
    for n, cases in enumerate(("study/*/average.png", "stack.npy")):
        run("train", cases, "--like", "small", "--threads", 3, "-o", n)
        assert arrays(str(n)) == arrays("profile")
    run("train", "averages", "--like", "small", "--seed", 1, "-o", "other")
    assert arrays("other") != arrays("profile")


def test_what_cannot_be_learned_from_is_named_and_left_out(run):
    save("study/Mixed/noisy.png", eye(2)[1])
    save("study/Mixed/average.png", eye(1)[2])
    save("averages/blank.png", np.random.default_rng(0).integers(80, 90, (192, 320), np.uint8))
    save("averages/single.png", eye(0)[1])
    said = run("train", "study/*", "averages/[bs]*", *QUICK)
    for words in ("Mixed: the noisy slice and", "blank: no retina", "single: it is as noisy as", "from 3 of 6"):
        assert words in said
    assert "no B-scan can be learned from" in run("train", "study/*/noisy.png", *QUICK, "-o", "no", code=2)
    run("train", "study/*/noisy.png", *QUICK, "-o", "yes", "--averaged")


def test_boundaries_go_out_and_come_back(run):
    save("averages/Poe.png", eye(2)[2][::-1])
    run("train", "averages", "--write-boundaries", "layers")
    assert not Path("profile").exists()
    (found,) = read_boundaries(Path("layers/Poe.csv"), (1, 192, 320)).values()
    assert np.median(abs(192 - found - eye(2)[0].boundaries(0))) < 1
    assert Image.open("layers/Poe.png").getpixel((50, round(found[0, 50]))) == (255, 80, 80)

    Path("layers/Doe.csv").unlink()
    Path("layers/Roe.csv").rename("layers/Zoe.csv")
    write_table(Path("layers/Poe.csv"), COLUMNS, [found - 3])
    Path("layers/Poe.csv").rename("layers/POE.CSV")
    said = run("train", "averages", *QUICK, "--boundaries", "layers")
    assert "boundaries of 1 of 3" in said and "none of the cases: Zoe.csv" in said
    run("train", "averages", *QUICK, "-o", "plain")
    assert arrays("plain") != arrays("profile")
    run("train", "averages", "--boundaries", "layers", "--write-boundaries", "checked")
    assert Path("checked/Poe.csv").read_text() == Path("layers/POE.CSV").read_text()
    assert "already exists" in run("train", "averages", "--write-boundaries", "checked", code=2)


def test_drawn_boundaries_serve_where_none_are_found_and_blank_ones_are_too_little(run):
    np.save("stack.npy", [eye(0)[2], np.random.default_rng(0).integers(80, 90, (192, 320), np.uint8), eye(1)[2]])
    assert "no retina is found in stack slice 1" in run("train", "stack.npy", "--write-boundaries", "layers")
    planes = np.array([eye(seed)[0].boundaries(0) for seed in (0, 0, 1)])
    write_table(Path("layers/stack.csv"), COLUMNS, planes)
    assert "from 3 of 3" in run("train", "stack.npy", *QUICK, "--boundaries", "layers", "--averaged")
    planes[:, 6] = np.nan
    write_table(Path("layers/stack.csv"), COLUMNS, planes)
    said = run("train", "stack.npy", *QUICK, "--boundaries", "layers", "-o", "short", code=2)
    assert "os has 0 patches" in said and "rpe has 0 patches" in said and "Learning" not in said
    assert not list(Path().glob("*short*"))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "holds no CSV file"),
        (["Zoe.csv"], "looked for as Doe.csv, Poe.csv, Roe.csv"),
        (["Doe.csv", "Doe.xlsx"], "Doe.xlsx looks like the boundaries of case Doe"),
        (["Doe.csv", "Doe (1).csv"], "(1).csv looks like"),
        (["Doe.csv", "doe_corrected.csv"], "corrected.csv looks like"),
    ],
)
def test_corrections_are_never_passed_over(run, names, cause):
    Path("layers").mkdir()
    for name in names:
        write_table(Path("layers", name), COLUMNS, [eye(0)[0].boundaries(0)])
    assert cause in run("train", "averages", "--boundaries", "layers", code=2)


def test_only_a_profile_is_replaced_and_only_when_asked_and_whole(run, monkeypatch):
    Path("profile").mkdir()
    run("train", "averages", "--like", "small")
    first = arrays("profile")
    assert "already exists" in run("train", "averages", code=2)
    with monkeypatch.context() as patch:
        patch.setattr(profiles, "atoms_picture", lambda *_: Path("disk/full").read_bytes())
        run("train", "averages", *QUICK, "--seed", 1, "--overwrite", code=2)
    assert arrays("profile") == first
    run("train", "averages", "--like", "profile", "--factors", 2, "--overwrite")
    assert [path.name for path in Path("profile").glob("*.png")] == ["atoms_upsample_2.png"]

    shutil.copytree("averages", "photos")
    shutil.copy("averages/Doe.png", "photos/other.png")
    for option in ("-o", "--write-boundaries"):
        assert "holds other files" in run("train", "averages", option, "photos", "--overwrite", code=2)
        assert "is an input" in run("train", "averages", option, "averages", "--overwrite", code=2)
        assert "is a file" in run("train", "averages", option, "photos/Doe.png", "--overwrite", code=2)


def test_bad_usage_names_its_cause(run):
    save("narrow/Doe.png", eye(0)[1][:, :200])
    for arguments, cause in [
        (("averages", "--like", "small", "--factors", "2,4"), "no settings for the factor 4"),
        (("averages", "--factors", 3), "no settings for the factor 3"),
        (("averages", "-o", "Paper"), "the shipped profile"),
        (("averages", "--write-boundaries", "layers", "-o", "mine"), "makes no profile"),
        (("averages", "--boundaries", "lost"), "lost is no folder"),
        (("study",), "For a folder of cases"),
        (("narrow/Doe.png", "--average", "averages/{case}.png"), "must be of one size"),
        (("averages", "--noisy", "Doe"), "none is found for averages"),
    ]:
        assert cause in run("train", *arguments, code=2)
