import os
import re
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition
from octstream.store import layout
from octstream.store.attributes import new_attributes
from octstream.store.chunks import DamagedError
from octstream.store.folder import safe_stem
from octstream.store.reader import StoredVolume
from octstream.store.whole import write_volume
from octstream.store.writer import VolumeWriter


def frame(index, repeat):
    return np.full((16, 16), 1 + 4 * index + repeat, np.uint8)


def window(store, index):
    return [near for near in (index - 1, index, index + 1) if store.count(near)]


def compute(store, index):
    """A slice that shows exactly which frames went into it."""
    used = [int(each[0, 0]) for near in window(store, index) for each in store.read(near).values()]
    enhanced = np.pad(np.array(used, np.uint8), (0, 256 - len(used))).reshape(16, 16)
    rows = enhanced[:8].astype(np.float32)
    return Slice(
        enhanced=enhanced, boundaries=rows, labels=enhanced, confidence=rows, fluid=enhanced, notes={"used": used}
    )


def create(path):
    layout.create(path, new_attributes("eye", Acquisition(), {}), {}, frame(0, 0), 2)
    return VolumeWriter(path)


def assert_never_ahead(store):
    for index in np.flatnonzero(store.state == 2).tolist():
        np.testing.assert_equal(vars(store.slice(index)), vars(compute(store, index)))


steps = st.tuples(
    st.sampled_from(["frame", "frame", "slice", "slice", "sync", "crash"]), st.integers(0, 3), st.integers(0, 2)
)


@settings(max_examples=60)
@given(st.lists(steps, min_size=8, max_size=30))
def test_any_history_with_crashes_keeps_every_frame_and_no_stale_slice(history):
    with tempfile.TemporaryDirectory() as folder, patch.object(os, "fsync"):  # no power is cut here
        store, sent = create(path := Path(folder, "eye")), set()
        for step, index, repeat in [*history, ("crash", 0, 0)]:
            if step == "frame" and (index, repeat) not in sent:
                store.add_frame(index, frame(index, repeat), repeat=repeat, affected=lambda at: window(store, at))  # noqa: B023
                sent.add((index, repeat))
            elif step == "slice" and store.count(index) and store.state[index] == 1:
                store.add_slice(index, compute(store, index), store.revision(index))
            elif step == "sync":
                store.sync()
                assert_never_ahead(StoredVolume(path))
            elif step == "crash":
                store = VolumeWriter(path)
                store.recover(lambda at: window(store, at))  # noqa: B023
                assert {(at, number) for at in store.held() for number in store.read(at)} == sent
                assert_never_ahead(store)
                for at in store.held():
                    np.testing.assert_array_equal(store.plane("raw/0", at), frame(*min(s for s in sent if s[0] == at)))


def test_a_slice_that_went_stale_while_it_was_computed_stays_raw(tmp_path):
    store = create(tmp_path / "eye")
    store.add_frame(0, frame(0, 0))
    revision, done = store.revision(0), compute(store, 0)
    store.add_frame(1, frame(1, 0), affected=lambda at: window(store, at))
    assert not store.add_slice(0, done, revision) and store.state.tolist() == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is advised")
def test_images_leave_the_cache_once_and_only_when_they_are_enhanced_and_on_the_disk(tmp_path, monkeypatch):
    store, dropped = create(tmp_path / "eye"), []
    monkeypatch.setattr(os, "posix_fadvise", lambda file, *_: dropped.append(Path(f"/proc/self/fd/{file}").readlink()))
    for index in (0, 1):
        store.add_frame(index, frame(index, 0))
    store.add_slice(0, compute(store, 0), store.revision(0))
    assert not dropped
    store.sync()
    store.doubt("a reason for another sync")
    store.sync()
    store.add_slice(1, compute(store, 1), store.revision(1))
    with patch.object(os, "fsync", side_effect=OSError), pytest.raises(OSError):
        store.sync()  # the next attempt writes them again, from the cache
    assert dropped == [tmp_path / "eye/raw/0/c.0.0.0", tmp_path / "eye/0/c.0.0.0"]


def test_a_store_that_is_moved_during_a_sync_does_not_come_back_in_part(tmp_path):
    store = create(path := tmp_path / "eye")
    store.add_frame(0, frame(0, 0))
    store.seal()
    with patch.object(store, "check_place"), pytest.raises(FileNotFoundError):
        path.rename(tmp_path / "moved")
        store._write_root(store.attributes)
    assert not path.exists()


def test_a_frame_that_rotted_is_never_read_as_data(tmp_path):
    store = create(tmp_path / "eye")
    store.add_frame(0, frame(0, 0))
    chunk = tmp_path / "eye/raw/0/c.0.0.0"
    chunk.write_bytes(b"\xff" + chunk.read_bytes()[1:])
    with pytest.raises(DamagedError, match="checksum"):
        store.read(0)


@given(st.text(max_size=300) | st.sampled_from(["CON", "nul.txt", "com1", "a/b", "a\n", "-"]))
def test_any_name_makes_a_stem_that_every_system_takes(name):
    stem = safe_stem(name)
    assert re.fullmatch(r"[A-Za-z0-9._~-]{1,128}", stem)
    assert stem.partition(".")[0].upper() not in ("CON", "NUL", "COM1")
    assert stem != safe_stem(name + "x")


def test_what_came_with_each_frame_survives_a_crash_and_a_new_store(tmp_path):
    sent = {
        (0, 0): {"patient": "A", "galvo": 0.0},
        (1, 0): {"patient": "A", "galvo": 0.5, "blink": True},
        (1, 1): {"patient": "A"},
        (2, 1): {},
    }
    layout.create(
        path := tmp_path / "eye", new_attributes("eye", Acquisition(), {}, meta=sent[0, 0]), {}, frame(0, 0), 3
    )
    store = VolumeWriter(path)
    for (index, repeat), meta in sent.items():
        store.add_frame(
            index, frame(index, repeat), repeat=repeat, repeats=1 + 2 * repeat, time_ns=index + repeat, meta=meta
        )
        if index == 0:
            store.sync()
    store = VolumeWriter(path)
    store.recover(lambda _: ())
    store.doubt("a doubt")
    store.seal(ended=False)
    store.finish()
    old = StoredVolume(path)
    write_volume(tmp_path / "again", "eye", old, old.acquisition, ({}, {}), (), meta=old.meta)
    for stored in (old, StoredVolume(tmp_path / "again")):
        assert {at: (stored.frame_meta(*at), stored.frame_time_ns(*at)) for at in sent} == {
            at: (meta, sum(at)) for at, meta in sent.items()
        }
        assert stored.all_frame_meta() == {0: sent[0, 0], 1: sent[1, 0], 2: {}}
        assert stored.attributes.items() >= {"missing_repeats": 3, "open_ended": True, "doubts": ["a doubt"]}.items()
        assert "A" not in str(stored.array("frame_meta")[:].tolist())
