import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import octstream
from octstream.denoise.msbtd import dictionaries, origins
from octstream.model.scan import Acquisition
from octstream.pipeline import offline
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.stack import Stack
from octstream.simulate.phantom import Phantom

EYE = Phantom(40, 96, 64, slice_um=10)


class Arriving:
    def __init__(self, counts=(), eye=EYE):
        self.counts, self.eye = dict(counts), eye

    def held(self):
        return self.counts.keys()

    def repeated(self):
        return [index for index, count in self.counts.items() if count > 1]

    def count(self, index):
        return self.counts.get(index, 0)

    def read(self, index):
        return {repeat: self.eye.frame(index, repeat) for repeat in range(self.count(index))}

    def add(self, index):
        self.counts[index] = self.count(index) + 1


def job(frames, method="msbtd", **said):
    return Job(Recipe.load(method=method), Acquisition(**said), frames)


@pytest.fixture
def lessons(monkeypatch):
    learn, seen = dictionaries.learn, []
    monkeypatch.setattr(dictionaries, "learn", lambda image, noise: seen.append(image) or learn(image, noise))
    return seen


def test_a_reference_comes_before_repeats_and_is_learned_once(lessons):
    other = Phantom(5, 120, 160, seed=71)
    reference = np.stack([other.frame(2, 0), np.zeros((120, 160), "u1"), other.frame(2, 1)])
    for _ in range(2):
        result = octstream.enhance(EYE.volume()[:4], repeats=2, method="msbtd", reference=reference.copy(), threads=2)
        assert [notes["dictionary"] for notes in result.notes] == [{"source": "reference", "left_out": [1]}] * 2
    assert len(lessons) == 1


def test_each_slice_uses_the_nearest_repeated_position(lessons):
    frames = Arriving(dict.fromkeys(range(10), 1) | {2: 3, 8: 2})
    notes = [done.notes for _, done in offline.slices(job(frames), range(10), threads=3)]
    assert [each["dictionary"] for each in notes] == [{"source": "repeats", "index": i} for i in [2] * 6 + [8] * 4]
    assert [index for index, each in enumerate(notes) if "left_out" in each] == [2, 8]
    assert len(lessons) == 2


def test_a_run_of_repeated_positions_shares_dictionaries():
    frames = Arriving(dict.fromkeys(range(40), 1) | dict.fromkeys(range(5, 35), 2))
    found = [origins.nearest_repeated(frames, index) for index in range(40)]
    assert found == [5] * 16 + [16] * 16 + [32] * 3 + [34] * 5


def test_without_repeats_neighbours_away_from_the_middle_are_averaged(lessons):
    volume = EYE.volume()
    volume[7:14] = np.random.default_rng(0).normal(86, 20, volume[7:14].shape)  # a blink over the first quarter
    notes = [done.notes for _, done in offline.slices(job(Stack(volume)), (0, 20, 39), threads=2)]
    assert [each["dictionary"] for each in notes] == [{"source": "neighbours", "indices": list(range(27, 34))}] * 3
    assert len(lessons) == 1


@pytest.mark.parametrize(("count", "said"), [(1, {}), (8, {"pattern": "radial"}), (8, {"spacing_um": (240, 4, 10)})])
def test_an_image_with_no_near_neighbour_is_learned_from_alone(count, said):
    assert job(Stack(EYE.volume()[:count]), **said).compute(0).notes["dictionary"]["source"] == "image"


@given(st.lists(st.one_of(st.integers(12, 20), st.integers(0, 60)), max_size=70))
def test_every_slice_that_a_frame_changes_is_named(arrivals):
    def inputs():
        found = {index: origins.nearest_repeated(frames, index) for index in frames.held()}
        return {index: (frames.count(index), origin, frames.count(origin)) for index, origin in found.items()}

    frames = Arriving()
    sources = dictionaries.Dictionaries(None, Acquisition(), frames, True)
    for index in arrivals:
        before = inputs()
        frames.add(index)
        changed = {index for index, now in inputs().items() if now != before.get(index)}
        assert changed <= set(sources.affected(index)) <= set(frames.held())


def test_a_scan_in_order_changes_no_slice_that_is_done():
    live = job(frames := Arriving())
    for index in range(40):
        for _ in range(3):
            frames.add(index)
            assert list(live.affected(index)) == [index]


@pytest.mark.parametrize("method", ["ssr", "msbtd"])
def test_keeping_up_with_arrivals_gives_the_offline_result(method):
    live, done = job(frames := Arriving(), method), {}
    for index in (3, 0, 1, 5, 1, 4, 5, 2, 1):
        frames.add(index)
        done |= {stale: live.compute(stale) for stale in live.affected(index)}
        for each in frames.held() if index == 5 else ():
            np.testing.assert_equal(vars(done[each]), vars(job(frames, method).compute(each)))
    for index, expected in offline.slices(job(frames, method), frames.held(), threads=3):
        np.testing.assert_equal(vars(done[index]), vars(expected))


def test_repeats_are_not_made_noisier_by_single_neighbours_and_help_them():
    eye = Phantom(5, 200, 300, slice_um=20)

    def error(counts, index):
        return np.std(job(Arriving(counts, eye), "ssr").compute(index).enhanced - eye.clean(index))

    singles = dict.fromkeys(range(5), 1)
    assert error(singles | {2: 8}, 2) < 1.02 * error({2: 8}, 2)
    assert error(singles | {2: 8}, 1) < error(singles, 1)
