import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import octstream
from octstream.cli import main
from octstream.model.scan import Acquisition
from octstream.pipeline.stack import Stack
from octstream.prepare.sweeps import misdeclared
from octstream.simulate.phantom import Phantom
from tests.rig import Daemon, retina


def swept_both_ways(bscans):
    swept = np.array(bscans)
    swept[1::2] = swept[1::2, :, ::-1]
    return swept


@pytest.mark.parametrize(("repeats", "method"), [(1, "ssr"), (2, "ssr"), (3, "ssr"), (1, "msbtd")])
def test_the_result_is_that_of_the_same_scan_swept_one_way(repeats, method):
    eye = Phantom(4, 96, 64)
    bscans = [eye.frame(index, repeat) for index in range(4) for repeat in range(repeats)]
    with warnings.catch_warnings(action="error"):
        expected = octstream.enhance(bscans, repeats=repeats, method=method)
        result = octstream.enhance(swept_both_ways(bscans), repeats=repeats, method=method, bidirectional=True)
    np.testing.assert_array_equal(result.enhanced, expected.enhanced)
    np.testing.assert_array_equal(result.boundaries, expected.boundaries)


@pytest.mark.parametrize("seed", range(6))
def test_only_a_wrong_declaration_is_warned_of(seed):
    eye, repeats = Phantom.random(seed, slices=4, depth=160, width=131), 1 + seed % 3
    bscans = np.array([eye.frame(index, repeat) for index in range(4) for repeat in range(repeats)])
    one_way, both_ways = Stack(bscans, repeats), Stack(swept_both_ways(bscans), repeats)
    assert misdeclared(one_way, Acquisition()) is misdeclared(both_ways, Acquisition(bidirectional=True)) is None
    assert "looks mirrored" in misdeclared(both_ways, Acquisition())
    assert "seem to run one way" in misdeclared(one_way, Acquisition(bidirectional=True))


def test_frames_that_show_nothing_are_not_judged():
    noise = np.random.default_rng(0).normal(size=(6, 96, 64))
    for frames in (noise, noise * 0, noise * np.nan, noise * 1e300, noise[:1]):
        with warnings.catch_warnings(action="error"):
            assert misdeclared(Stack(frames), Acquisition()) is None


def test_live_raw_stays_as_it_came_whatever_is_lost(tmp_path):
    swept, eye = swept_both_ways(retina()), Phantom(3, 96, 64)
    repeated = np.array([eye.frame(index, repeat) for index in range(3) for repeat in range(4)])
    with Daemon(tmp_path) as daemon:
        declared = daemon.scan("declared", swept, bidirectional=True)
        silent = daemon.scan("silent", swept)
        for name, bscans in (("both", swept_both_ways(repeated)), ("one", repeated)):
            for number in set(range(12)) - {4, 7}:  # the first and the last repeat of an odd slice
                marks = {"repeat": number % 4, "repeats": 4, "bidirectional": name == "both"}
                daemon.send(name, number // 4, bscans[number], **marks)
            daemon.end(name, 3)
            daemon.until("volume", volume=name)
        (warning,) = daemon.logged("needs attention")
    assert warning["path"] == silent["path"] and "looks mirrored" in warning["cause"]
    assert (declared["warnings"], silent["warnings"]) == ([], [warning["cause"]])
    stored = octstream.open(daemon.store / declared["path"])
    np.testing.assert_array_equal(stored.raw, swept)
    np.testing.assert_array_equal(stored.enhanced, octstream.enhance(retina()).enhanced)
    both, one = (octstream.open(daemon.store / f"{name}.ome.zarr") for name in ("both", "one"))
    np.testing.assert_array_equal(both.enhanced, one.enhanced)


def test_a_store_that_was_wrongly_declared_can_be_made_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("eye.npy", retina())
    wrong = CliRunner().invoke(main, ["enhance", "eye.npy", "wrong.ome.zarr", "--bidirectional"])
    right = CliRunner().invoke(main, ["enhance", "wrong.ome.zarr", "right.npy", "--no-bidirectional"])
    assert "seem to run one way" in wrong.output and "striped" not in right.output
    np.testing.assert_array_equal(np.load("right.npy"), octstream.enhance(retina()).enhanced)
