import socket
import struct
import threading
import time
from contextlib import contextmanager
from itertools import islice, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import octstream
from octstream.model.errors import InputError
from octstream.sources import octproz, octproz_buffers
from octstream.sources.octproz_buffers import Break, Unwatched, bscans
from octstream.wire.messages import End, Frame
from tests.rig import PATIENCE_S, Daemon, assert_equals_offline, retina, wait_for

EYE = retina().astype("<u2") * 16  # 12 bits


def buffer(frames, bits=12, stamp=b""):
    payload = frames.transpose(0, 2, 1).tobytes()
    return struct.pack(">IIHHB", 299792458, len(payload), *frames.shape[1:], bits) + stamp + payload


@contextmanager
def server(query):
    """A listening socket in OCTproZ's place, and its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)
        yield listener, f"octproz://127.0.0.1:{listener.getsockname()[1]}?{query}"


class Pieces:
    """A connection that hands over exactly these pieces."""

    def __init__(self, content, cuts=()):
        edges = sorted({0, len(content), *(cut % len(content) for cut in cuts)})
        self.pieces = [content[start:stop] for start, stop in pairwise(edges)]
        self.settimeout = self.setsockopt = lambda *_: None

    def recv_into(self, room):
        piece = self.pieces.pop(0) if self.pieces else b""
        if rest := piece[len(room) :]:
            self.pieces.insert(0, rest)
        room[: len(piece)] = piece[: len(room)]
        return len(piece) - len(rest)


def read(content, cuts=()):
    return list(bscans(Pieces(content, cuts), 60, threading.Event()))


@settings(max_examples=60)
@given(
    st.lists(st.integers(0, 60) | st.integers(0, 20_000), max_size=40),
    st.sampled_from([(8, "u1"), (12, "<u2"), (16, "<u2"), (32, "<u4")]),
    st.booleans(),
    st.binary(max_size=40),
)
def test_buffers_split_anywhere_and_after_any_rubbish(cuts, pixel, is_stamped, rubbish):
    bits, dtype = pixel
    frames = np.random.default_rng(0).integers(0, 2**bits, (6, 17, 19)).astype(dtype)
    stamp = struct.pack(">Q", time.time_ns() // 10**6) if is_stamped else b""
    *items, last = read(rubbish + b"".join(buffer(part, bits, stamp) for part in np.split(frames, [1, 4])), cuts)
    assert last == Break("the connection was lost")
    assert [item.is_fault for item in items[:-6]] == [True] * bool(rubbish)
    np.testing.assert_array_equal(items[-6:], frames, strict=True)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [((256, 16, 16, 0), "bit depth"), ((300, 16, 16, 8), "not whole"), ((2**32 - 1, 65535, 65535, 8), "two sides")],
)
def test_a_senseless_header_is_refused_and_the_next_buffer_read(fields, cause):
    fault, frame, _ = read(struct.pack(">IIHHB", 299792458, *fields) + bytes(300) + buffer(EYE[:1]))
    assert fault.is_fault and cause in fault.cause
    np.testing.assert_array_equal(frame, EYE[0])


def test_a_daemon_cuts_the_stream_into_volumes_and_never_mixes_two(tmp_path):
    other, small = retina(seed=1).astype("<u2") * 16, retina(seed=2)[:, :80]
    with server("count=12&spacing_um=50,8,90&pause=60") as (listener, url), Daemon(tmp_path, source=url) as daemon:

        def stored(missing):
            done = daemon.until("volume")
            assert (done["count"], done["missing"]) == (12, missing)
            return octstream.open(daemon.store / done["path"])

        with listener.accept()[0] as connection:
            connection.sendall(EYE.tobytes() * 20)  # the header option is off
            assert "Include header to data transfer" in wait_for(lambda: daemon.logged("refused"))[0]["cause"]
            connection.sendall(buffer(EYE[:5]) + buffer(EYE[5:10]) + buffer(np.concatenate([EYE[10:], other[:3]])))
            assert_equals_offline(stored(0).path, EYE, spacing_um=(50, 8, 90))
            connection.sendall(buffer(other[3:8])[:-1])  # and the connection breaks within a B-scan
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(1) == b""  # nothing was ever sent
        np.testing.assert_array_equal(stored(5).raw[:7], other[:7])

        with listener.accept()[0] as connection:
            connection.sendall(buffer(EYE[:4]) + buffer(small[:2], 8))
            np.testing.assert_array_equal(stored(8).raw[:4], EYE[:4])
            connection.sendall(buffer(small[2:], 8))
            np.testing.assert_array_equal(stored(0).raw, small)
            connection.sendall(buffer(other[:3]))
            assert daemon.stop() == 0
        last = octstream.open(max(daemon.store.glob("*.zarr"), key=lambda path: path.name[-10]))
        assert last.attributes["sealed"]
        np.testing.assert_array_equal(last.raw[:3], other[:3])


@contextmanager
def connected(query):
    with server(query) as (listener, url):
        messages = octproz.OCTproZ(url).messages(threading.Event())
        first = []
        (waiting := threading.Thread(target=lambda: first.append(next(messages)))).start()
        with listener.accept()[0] as connection:
            connection.settimeout(PATIENCE_S)
            connection.sendall(buffer(EYE[:1]))
            waiting.join()
            yield connection, first[0], messages
        messages.close()


def test_a_pause_starts_the_count_again():
    with connected("count=4&repeats=2&pause=0.2") as (connection, first, messages):
        end = next(messages)
        assert (type(end), end.volume, end.count) == (End, first.volume, 2)
        connection.sendall(buffer(EYE[:4]))
        *frames, end = islice(messages, 5)
        assert [(frame.index, frame.repeat) for frame in frames] == [(0, 0), (0, 1), (1, 0), (1, 1)]
        assert {frame.volume for frame in frames} == {end.volume} != {first.volume}
        assert {frame.scan_id for frame in frames} == {end.scan_id} != {first.scan_id}


@pytest.mark.parametrize("is_stamped", [True, False])
def test_a_pause_that_falls_in_a_stall_of_the_daemon(monkeypatch, is_stamped):
    def stamped(frames, after_s):
        return buffer(frames, stamp=struct.pack(">Q", int(1000 * (time.time() + after_s))) * is_stamped)

    now = [0.0]
    monkeypatch.setattr(octproz_buffers, "time", SimpleNamespace(monotonic=lambda: now[0], time=time.time))
    content = stamped(EYE[:1], 0) + stamped(EYE[1:2], 0.1) + stamped(EYE[2:3], 50)
    items = bscans(Pieces(content), 3, threading.Event())
    next(items)
    now[0] += 60
    expected = [np.ndarray, Break, np.ndarray] if is_stamped else [Unwatched, np.ndarray] * 2
    assert list(map(type, items)) == [*expected, Break]


def test_a_stream_that_is_not_recorded_needs_no_count():
    with connected("record=false&eye=od&bidirectional=yes&pause=60") as (connection, first, messages):
        connection.sendall(buffer(EYE[:2]))
        assert [(frame.index, frame.record) for frame in (first, *islice(messages, 2))] == [
            (n, False) for n in range(3)
        ]
        assert (first.acquisition.eye, first.acquisition.bidirectional) == ("OD", True)


def test_the_socket_is_drained_and_counted_while_the_daemon_takes_nothing(monkeypatch):
    monkeypatch.setattr(octproz, "STALL_S", 0.05)
    with connected("count=10000&pause=60") as (connection, _, messages):  # the next size starts a new count

        def numbered(index):
            return buffer(np.full((1, 256, 256), index, "<u2"))

        for index in range(400):  # far more than the system buffers
            connection.sendall(numbered(index))
        got = []
        while not got or got[-1].index < 400:
            connection.sendall(numbered(index := index + 1))
            if isinstance(message := next(messages), Frame):
                got.append(message)
        assert len(got) < 400
        assert all(frame.pixels[0, 0] == frame.index for frame in got)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("127.0.0.1:1234", "how many B-scans"),
        ("127.0.0.1?count=4", "HOST:PORT"),
        ("127.0.0.1:x?count=4", "HOST:PORT"),
        ("127.0.0.1:1234?count=0", "count must be"),
        ("127.0.0.1:1234?count=4&count=5", "twice"),
        ("127.0.0.1:1234?cuont=4", "no setting 'cuont'"),
        ("127.0.0.1:1234?count=5&repeats=2", "do not divide"),
        ("127.0.0.1:1234?count=4&pause=nan", "pause must be"),
        ("127.0.0.1:1234?count=4&spacing_um=1,2", "spacing_um must be"),
    ],
)
def test_a_bad_url_names_its_fault(rest, cause):
    with pytest.raises(InputError, match=cause):
        octproz.OCTproZ(f"octproz://{rest}")
