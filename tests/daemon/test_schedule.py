"""The scheduler on a clock that the test turns, over real stores."""

from types import SimpleNamespace

import numpy as np
import pytest

from octstream.daemon import schedule, volume
from octstream.model.scan import Acquisition
from octstream.pipeline.recipe import Recipe
from octstream.store import layout
from octstream.store.attributes import new_attributes
from octstream.store.writer import VolumeWriter

FRAME = np.zeros((16, 16), np.uint8)


class Bench:
    def __init__(self, folder):
        self.folder, self.now, self.scheduler, self.volumes = folder, 100.0, schedule.Scheduler(), {}

    def send(self, index, repeat=0, repeats=1, count=None, name="eye"):
        if name not in self.volumes:
            layout.create(self.folder / name, new_attributes(name, Acquisition(), {}, expected=count), {}, FRAME, 100)
            self.volumes[name] = volume.LiveVolume(VolumeWriter(self.folder / name), Recipe.load())
            self.scheduler.add(self.volumes[name])
        live = self.volumes[name]
        live.last_frame = self.now
        stale = live.store.add_frame(index, FRAME, repeat=repeat, repeats=repeats, affected=live.affected)
        self.scheduler.stale(live, stale, (index, repeats))

    def work(self, after=0, most=1000):
        """The indices that are computed `after` seconds from now."""
        self.now += after
        self.scheduler.tick()
        done = []
        while len(done) < most and any(live.ready for live in self.volumes.values()):
            self.scheduler.done(task := self.scheduler.take(), None)
            done.append(task.slice_index)
        return done


@pytest.fixture
def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    for module in (schedule, volume):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: bench.now))
    return bench


def test_each_slice_is_computed_once_as_its_window_becomes_whole(bench):
    assert [bench.send(index, count=6) or bench.work() for index in range(6)] == [[], [], [0], [1], [2], [3, 4, 5]]
    assert bench.work(after=5) == []


def test_a_gap_is_awaited_for_a_second_and_a_late_frame_reopens_it(bench):
    for index in (0, 1, 2, 4, 5, 6, 7, 8):
        bench.send(index)
    assert bench.work() == [0, 6]
    assert sorted(bench.work(after=1.1)) == [1, 2, 4, 5, 7, 8]
    bench.send(3)
    assert bench.work() == [1, 2, 3, 4, 5]


def test_passes_of_repeats_are_computed_once(bench):
    computed = []
    for repeat in range(3):
        for index in range(8):
            bench.send(index, repeat, repeats=3, count=8)
            computed += bench.work(after=0.3)
    assert sorted(computed) == list(range(8))


def test_repeats_that_never_come_are_not_awaited_for_ever(bench):
    bench.send(0, repeats=3, count=1)
    assert (bench.work(), bench.work(after=1.1)) == ([], [0])


def test_when_behind_the_newest_goes_first_and_the_rest_in_runs(bench):
    for index in range(40):
        bench.send(index)
    assert bench.work(after=0.5, most=4) == [37, 0, 1, 2]
    bench.send(40)
    assert bench.work(most=3) == [38, 3, 4]


def test_only_two_volumes_keep_a_cache_and_none_for_long(bench):
    for name in "abcde":
        bench.send(0, count=1, name=name)
        bench.work(after=0.01)
    assert [name for name, live in bench.volumes.items() if live.last_work] == ["d", "e"]
    bench.work(after=21)
    assert not any(live.last_work for live in bench.volumes.values())
