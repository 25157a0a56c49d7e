import errno
import os
import shutil
import threading
from functools import partial

import numpy as np
import pytest
import tifffile
from PIL import Image

import octstream
from octstream.model.errors import InputError
from octstream.sources.watch import WatchedFolder
from octstream.sources.watch_exports import Exports
from octstream.sources.watch_ledger import Ledger
from octstream.store.folder import BOOKS
from octstream.tasks.archive import find_scans
from octstream.wire.messages import End, Frame
from tests.files import vendors
from tests.files.test_dicom import save, save_slices
from tests.files.test_limits import dicom
from tests.files.test_research import meta
from tests.patches import die_at_frame
from tests.rig import Daemon, assert_equals_offline, retina, wait_for


def save_images(folder, frames, start=0, prefix=""):
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(frames, start):
        Image.fromarray(frame).save(folder / f"{prefix}{number}.png")


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def stores(daemon):
    return sorted(path.name.removesuffix(".ome.zarr") for path in daemon.store.glob("*.zarr"))


def finished(daemon, *names):
    def states():
        found = {name: daemon.store / f"{name}.ome.zarr" for name in names}
        return [octstream.open(path).attributes["state"] if path.exists() else None for path in found.values()]

    wait_for(lambda: daemon.check_alive() and states() == ["complete"] * len(names))


def test_a_daemon_takes_each_export_once_and_leaves_it_alone(tmp_path):
    (inbox := tmp_path / "exports").mkdir()
    np.save(inbox / "early.npy", retina())
    save_images(inbox / "pictures", retina(seed=1))
    (inbox / "pictures" / "Thumbs.db").write_bytes(b"?")
    retina(seed=3).tofile(inbox / "bare.raw")
    tifffile.imwrite(inbox / "two.tif", np.stack([retina(), retina(seed=1)]), photometric="minisblack")
    source = f"watch://{inbox}?settle=0.05&shape=96,64&dtype=uint8"
    with Daemon(tmp_path, source=source, topics=None) as daemon:
        np.save(tmp_path / "whole.npy", retina(seed=2))
        content = (tmp_path / "whole.npy").read_bytes()
        (inbox / "slow.npy").write_bytes(content[:30_000])  # its writer stalls
        assert "slow.npy is cut short" in wait_for(lambda: daemon.logged("refused"))[0]["cause"]
        (inbox / "slow.npy").write_bytes(content)
        tifffile.imwrite(tmp_path / "moved.tif", retina(seed=3))
        os.utime(tmp_path / "moved.tif", (1e9, 1e9))
        (tmp_path / "moved.tif").rename(inbox / "moved.tif")
        before = snapshot(inbox)

        seeds = {"early": 0, "pictures": 1, "slow": 2, "moved": 3, "bare": 3, "two_series1": 0, "two_series2": 1}
        finished(daemon, *seeds)
        assert_equals_offline(daemon.store / "early.ome.zarr", retina())
        for name, seed in seeds.items():
            np.testing.assert_array_equal(octstream.open(daemon.store / f"{name}.ome.zarr").raw, retina(seed=seed))
        assert snapshot(inbox) == before
        daemon.kill()

        # As if the crash had come between the last frames and their entries; and a name is used again meanwhile.
        ledger = daemon.store / BOOKS / "watched"
        kept = [line for line in ledger.read_text().splitlines() if "moved.tif" not in line and "two.tif" not in line]
        ledger.write_text("\n".join([*kept, '{"mark": "to']))
        np.save(inbox / "early.npy", retina(seed=2))
        daemon.start()
        finished(daemon, "early~2")
        assert stores(daemon) == sorted([*seeds, "early~2"])
        np.testing.assert_array_equal(octstream.open(daemon.store / "early.ome.zarr").raw, retina())
        np.testing.assert_array_equal(octstream.open(daemon.store / "early~2.ome.zarr").raw, retina(seed=2))


def test_a_crash_in_mid_file_is_finished_in_the_same_store(tmp_path):
    np.save(tmp_path / "eye.npy", retina())
    daemon = Daemon(
        tmp_path, "--idle", 600, source=f"watch://{tmp_path}?settle=0.05", patches=[partial(die_at_frame, 7)]
    )
    daemon.launch()
    assert daemon.process.wait(150) == 9
    daemon.patches = []
    with daemon:  # its store lies inside the watched folder
        finished(daemon, "eye")
        np.save(tmp_path / "next.npy", retina(seed=1))
        finished(daemon, "next")
        assert stores(daemon) == ["eye", "next"]
        assert_equals_offline(daemon.store / "eye.ome.zarr", retina())


class Watch:
    """A watched folder on a clock of the test's own, with a `settle` of 1."""

    def __init__(self, folder, separately=False):
        self.folder, self.now = folder, 0
        self.ledger = Ledger(folder / "scans")
        self.exports = Exports(folder, folder / "scans", 1, self.ledger, separately=separately, clock=lambda: self.now)

    def after(self, seconds):
        self.exports.look()
        self.now += seconds
        found = list(self.exports.among(self.exports.look()))
        for export in found:
            self.ledger.sent(export)
        return {export.name: [path.name for path in export.paths] for export in found}


def test_a_file_is_taken_only_once_it_has_stopped_changing(tmp_path):
    watch = Watch(tmp_path)
    for name in ("eye.npy.part", ".hidden.npy", "notes.txt"):
        (tmp_path / name).write_bytes(b"?")
    for size in range(1, 5):
        (tmp_path / "eye.npy").write_bytes(bytes(size))
        os.utime(tmp_path / "eye.npy", (1e9, 1e9))
        assert watch.after(0.9) == {}
    assert watch.after(0.2) == {"eye": ["eye.npy"]}
    assert watch.after(100) == {}


def test_a_folder_of_images_that_grows(tmp_path):
    watch, names = Watch(tmp_path), [f"{number}.png" for number in range(12)]
    for start in (6, 0, 3):  # in any order, and with pauses
        save_images(tmp_path / "eye", retina()[start : start + 3], start)
        assert watch.after(4) == {}
    assert watch.after(1) == {"eye": names[:9]}
    save_images(tmp_path / "eye", retina()[9:], 9)
    assert watch.after(5) == {"eye": names}
    for name in names[:5]:  # a shorter scan is exported over it
        Image.fromarray(retina(seed=1)[0, :90]).save(tmp_path / "eye" / name)
    assert watch.after(5) == {"eye": names[:5]}
    assert watch.after(100) == {}


@pytest.mark.parametrize("prefixes", [("OD_", "OS_"), ("scan1_", "scan2_")])
def test_two_scans_in_one_folder_stay_apart(tmp_path, prefixes):
    for prefix in prefixes:
        save_images(tmp_path / "visit", retina()[:3], prefix=prefix)
    tifffile.imwrite(tmp_path / "visit" / "stack.tif", retina())
    expected = {f"visit/{prefix}0": [f"{prefix}{number}.png" for number in range(3)] for prefix in prefixes}
    assert Watch(tmp_path).after(5) == expected | {"visit/stack": ["stack.tif"]}


@pytest.mark.parametrize(("folder", "separately"), [("", False), ("shots/", True)])
def test_loose_or_unrelated_images_are_scans_of_their_own(tmp_path, folder, separately):
    save_images(tmp_path / folder, retina()[:2])
    assert Watch(tmp_path, separately).after(1) == {f"{folder}0": ["0.png"], f"{folder}1": ["1.png"]}


@pytest.mark.parametrize("below", ["", "visit/"])
def test_single_dicom_frames_make_a_volume_for_each_series(tmp_path, below):
    def export(series, names, start=0):
        save_slices(tmp_path / below, retina()[: len(names)], lambda n: {"InstanceNumber": start + n}, series, names)

    watch = Watch(tmp_path)
    export("1.2.3", "ace")
    export("1.2.4", "bd")
    export("1.2.5", "f")
    save(tmp_path / below / "whole.dcm", retina())
    np.save(tmp_path / below / "other.npy", retina())
    assert watch.after(1) == {f"{below}whole": ["whole.dcm"], f"{below}other": ["other.npy"]}
    assert watch.after(4) == {f"{below}a": [*"ace"], f"{below}b": [*"bd"], f"{below}f": ["f"]}
    export("1.2.4", "z", 2)
    assert watch.after(5) == {"visit" if below else "b": [*"bdz"]}
    assert watch.after(100) == {}


def test_a_dicom_series_waits_for_a_slice_that_is_still_being_written(tmp_path):
    watch = Watch(tmp_path)
    last = save_slices(tmp_path / "eye", retina()[:3], lambda n: {"InstanceNumber": n}, names="abc") / "c"
    content = last.read_bytes()
    for size in range(200, len(content), 500):
        last.write_bytes(content[:size])
        assert watch.after(0.9) == {}
    last.write_bytes(content)
    assert watch.after(6) == {"eye": [*"abc"]}


def test_slices_do_not_go_on_from_a_stack_with_a_like_name(tmp_path):
    watch, _ = Watch(tmp_path), (tmp_path / "eye").mkdir()
    tifffile.imwrite(tmp_path / "eye" / "0.tif", retina())
    assert watch.after(1) == {"eye/0": ["0.tif"]}
    for number in (1, 2):
        tifffile.imwrite(tmp_path / "eye" / f"{number}.tif", retina()[number])
    assert watch.after(5) == {"eye": ["1.tif", "2.tif"]}


def test_batch_and_a_watched_folder_find_the_same_scans(tmp_path):
    (tmp_path / "visit").mkdir()
    for prefix in ("OD_", "OS_", "z-"):
        save_images(tmp_path / "visit", retina()[:3], prefix=prefix)
    Image.fromarray(retina()[0]).save(tmp_path / "visit" / "fundus.png")
    save_slices(tmp_path / "visit", retina()[:3], lambda n: {"InstanceNumber": n}, names="abc")
    vendors.heyex(tmp_path / "visit", retina()[:4], vendors.raster(4))
    meta(tmp_path / "visit" / "eye.mhd", retina())
    for name in ("next.npy.part", "~lock.npy"):
        (tmp_path / "visit" / name).touch()
    found = find_scans(tmp_path, tmp_path / "scans")[0]
    listed = sorted([path.name for path in each.members or (each.path, *each.parts)] for each in found)
    assert sorted(Watch(tmp_path).after(5).values()) == listed
    assert sorted(map(len, listed)) == [1, 2, 3, 3, 3, 3, 6]


def test_a_header_waits_for_the_file_that_holds_its_pixels(tmp_path):
    watch = Watch(tmp_path)
    meta(tmp_path / "eye.mhd", retina())
    content = (tmp_path / "oct.raw").read_bytes()
    for size in (10, 20, 30):
        (tmp_path / "oct.raw").write_bytes(content[:size])
        assert watch.after(0.9) == {}
    (tmp_path / "oct.raw").write_bytes(content)
    assert watch.after(2) == {"eye": ["eye.mhd", "oct.raw"]}
    assert watch.after(100) == {}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans" / BOOKS).mkdir(parents=True)
    return tmp_path


def messages(folder, query=""):
    return WatchedFolder(f"watch://{folder}?settle=0.01{query}", folder / "scans").messages(threading.Event())


def next_volume(source):
    """Its frames, its refusals, and the `End` that carries a count."""
    seen = []
    while not (isinstance(message := next(source), End) and message.count):
        seen.append(message)
    return [each for each in seen if isinstance(each, Frame)], [each.cause for each in seen if hasattr(each, "cause")]


def test_a_file_replaced_while_it_is_read_is_never_mixed(folder):
    np.save(folder / "eye.npy", retina())
    source = messages(folder)
    while not isinstance(next(source), Frame):
        pass
    np.save(folder / "new.part", retina(seed=1)[:10])
    shutil.move(folder / "new.part.npy", folder / "eye.npy")
    assert next_volume(source) == ([], [])
    np.testing.assert_array_equal([frame.pixels for frame in next_volume(source)[0]], retina(seed=1)[:10])


def test_a_damaged_slice_is_missing_and_the_others_are_kept(folder):
    save_images(folder / "eye", retina()[:4])
    (folder / "eye" / "2.png").write_bytes((folder / "eye" / "2.png").read_bytes()[:500])
    frames, causes = next_volume(messages(folder))
    assert [(frame.index, frame.count) for frame in frames] == [(0, 4), (1, 4), (3, 4)]
    assert len(causes) == 1 and "2.png is damaged" in causes[0]


def test_a_dicom_series_is_sent_in_its_own_order_whatever_its_names(folder):
    names = ["IM2", "IM1", "1.2.840.7", "IM3"]
    save_slices(folder / "eye", retina()[:4], lambda n: {"InstanceNumber": n}, names=names)
    frames, causes = next_volume(messages(folder))
    np.testing.assert_array_equal([frame.pixels for frame in frames], retina()[:4])
    assert ({frame.volume for frame in frames}, causes) == ({"eye"}, [])


def test_a_share_that_fails_for_a_moment_loses_nothing(folder, monkeypatch):
    np.save(folder / "eye.npy", retina())
    faults, read = [OSError(errno.EIO, "Input/output error")], np.fromfile

    def failing(*args, offset):
        if faults and offset == 128 + retina()[:2].nbytes:
            raise faults.pop()
        return read(*args, offset=offset)

    monkeypatch.setattr(np, "fromfile", failing)
    frames, causes = next_volume(messages(folder))
    assert [frame.index for frame in frames] == [0, 1, *range(12)]
    assert len(causes) == 1 and "tried again" in causes[0]


def test_a_file_that_lies_about_its_size_does_not_hold_up_the_next(folder):
    dicom(NumberOfFrames=2 * 10**9)(folder / "bad.dcm", retina())
    os.utime(folder / "bad.dcm", (1e9, 1e9))
    np.save(folder / "good.npy", retina())
    source, frames, causes = messages(folder), [], []
    while not (frames and causes):
        message = next(source)
        frames += [message.volume] if isinstance(message, Frame) else []
        causes += [message.cause] if hasattr(message, "cause") else []
    assert set(frames) == {"good"} and "bad.dcm: a volume has 1 to 100,000 slices" in causes[0]


def test_each_scan_has_an_id_of_its_own_that_outlasts_a_restart(folder):
    np.save(folder / "two.npy", np.stack([retina(), retina(seed=1)]))

    def ids():
        source = messages(folder)
        return [{frame.scan_id for frame in next_volume(source)[0]} for _ in range(2)]

    (first,), (second,) = ids()
    assert first != second and ids() == [{first}, {second}]  # no daemon has confirmed them
    (folder / "scans" / BOOKS / "watched").unlink()
    assert {first} not in ids()


def test_the_url_describes_the_scans(folder):
    np.save(folder / "eye.npy", retina().transpose(0, 2, 1))
    frames, _ = next_volume(messages(folder, "&axes=ascan,depth&repeats=3&spacing_um=,8,90"))
    assert [(frame.index, frame.repeat) for frame in frames] == [divmod(number, 3) for number in range(12)]
    assert frames[0].acquisition.spacing_um == (None, 8, 90)
    np.testing.assert_array_equal([frame.pixels for frame in frames], retina())


@pytest.mark.parametrize(
    ("rest", "cause"),
    [("/nowhere", "not a folder"), ("/scans", "outside the store"), ("?axes=up", "axes"), ("?shape=4", "shape")],
)
def test_a_bad_url_names_its_fault(folder, rest, cause):
    with pytest.raises(InputError, match=cause):
        WatchedFolder(f"watch://{folder}{rest}", folder / "scans")
