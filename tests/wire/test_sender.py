import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import zmq

from octstream import DeliveryError, InputError, Sender
from octstream.model.scan import Acquisition
from octstream.sources.listener import Listener
from octstream.wire.messages import STALE_S, End
from tests.rig import free_address, wait_for

FRAME = np.zeros((16, 16), np.uint8)


@pytest.fixture
def url():
    return f"tcp://{free_address()}"


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


@contextmanager
def listening(context, url):
    """The daemon's socket, which confirms every message. Gives the list of them."""
    heard, listener, stop = [], Listener(context, url), threading.Event()

    def confirm():
        for message in listener.messages(stop):
            heard.append(message)
            message.reply(None)

    (thread := threading.Thread(target=confirm, daemon=True)).start()
    try:
        yield heard
    finally:
        stop.set()
        thread.join()
        listener.close()


def test_it_copies_each_frame_and_drops_nothing(url, context):
    buffer = np.zeros((256, 256), np.uint8)

    def reused():
        for number in range(400):
            buffer[:] = number % 256
            yield buffer

    with listening(context, url) as heard, Sender(url) as sender:
        sender.play("eye", reused(), repeats=2, spacing_um=np.array([1, 2, 3]), eye="OS")
    *frames, end = heard
    assert [(frame.index, frame.repeat, frame.pixels.max()) for frame in frames] == [
        (number // 2, number % 2, number % 256) for number in range(400)
    ]
    assert {frame.acquisition for frame in frames} == {Acquisition(spacing_um=(1, 2, 3), eye="OS")}
    assert (end.count, end.frames) == (200, 400) and {frame.scan_id for frame in frames} == {end.scan_id} != {None}


@pytest.mark.parametrize("topic", [b"", b"end"])
def test_a_plain_subscriber_is_no_daemon(url, context, topic):
    with Sender(url, timeout=0.3) as sender:
        monitor = context.socket(zmq.SUB)
        monitor.subscribe(topic)
        events = monitor.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
        monitor.connect(url)
        events.recv_multipart()
        with pytest.raises(DeliveryError, match="no daemon connected"):
            sender.play("eye", [FRAME])
        sender.timeout = 60
        with listening(context, url) as heard:
            sender.play("eye", [FRAME])
        assert len(heard) == 2 and monitor.poll(60_000)


def test_each_scan_gets_an_id_of_its_own(url, context):
    with listening(context, url) as heard, Sender(url) as sender:
        sender.send("eye", 0, FRAME, count=4)
        sender.send("eye", 1, FRAME)
        sender.send("eye", 0, FRAME + 1, count=4)  # the operator starts again
        sender.send("eye", 1, FRAME + 1, count=5)  # and again, with another size
        sender.end("eye")
        sender.send("eye", 2, FRAME, count=5)
        sender.send("eye", 2, FRAME, scan_id="given")
        sender.end("eye")
    ids = [message.scan_id for message in heard]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 3, 3, 5, 6, 6] and ids[-1] == "given"


def test_without_blocking_it_drops_what_finds_no_room_and_says_so(url, context):
    with Sender(url, block=False, buffer_mib=1, timeout=None) as sender:  # with no daemon, a wait would never end
        for index in range(100):
            sender.send("aim", index, FRAME + index, record=False)
        assert sender.dropped == 96
        for name in ("first", "second"):
            for index in range(10):
                sender.send(name, index, np.full((512, 512), index, np.uint8))
            sender.end(name)
        assert sender.dropped == 100 + 6 + 9
        with listening(context, url) as heard:
            wait_for(lambda: len(heard) == 7)  # with no further call
            sender.flush()
    assert [getattr(message, "index", None) for message in heard] == [0, 1, 2, 3, None, 0, None]
    assert [(end.count, end.frames) for end in (heard[4], heard[6])] == [(10, 4), (10, 1)]


def test_a_daemon_that_comes_late_is_sent_no_old_frame_to_aim_by(url, context):
    with Sender(url, block=False) as sender:
        sender.send("aim", 0, FRAME, record=False)
        sender.send("eye", 1, FRAME)
        time.sleep(STALE_S)
        with listening(context, url) as heard:
            sender.flush()
    assert [message.index for message in heard] == [1]


def test_it_says_when_there_is_no_daemon(url):
    with pytest.raises(DeliveryError, match="no daemon connected"), Sender(url, timeout=0.1) as sender:
        sender.send("eye", 0, FRAME)


def test_it_sends_again_what_was_not_confirmed_and_reports_a_refusal(url, context):
    with Sender(url) as sender:
        first = Listener(context, url)
        for index in range(3):
            sender.send("eye", index, FRAME)
        messages = first.messages(stop := threading.Event())
        next(messages), next(messages).reply(None), next(messages)
        first.close()
        sender.timeout = 0.3
        with pytest.raises(DeliveryError, match="unconfirmed"):
            sender.flush()

        heard, second = [], Listener(context, url)

        def daemon():
            for message in second.messages(stop):
                heard.append(message)
                message.reply("no such thing" if isinstance(message, End) else None)

        (thread := threading.Thread(target=daemon, daemon=True)).start()
        sender.timeout = 60
        with pytest.raises(DeliveryError, match="no such thing"):
            sender.end("eye")
        stop.set()
        thread.join()
        second.close()
    assert [message.index for message in heard[:-1]] == [0, 2]


def test_bad_input_is_refused_at_the_call(url):
    with Sender(url) as sender:
        for frame, fields, cause in [
            (FRAME[:4], {}, "two sides"),
            (FRAME[0], {}, "shape must be"),
            (FRAME, {"spacing": [1, 2, 3]}, "no field 'spacing'"),
            (FRAME, {"upsample": 3}, "upsample"),
            (FRAME, {"meta": {"when": object()}}, "cannot be encoded"),
        ]:
            with pytest.raises(InputError, match=cause):
                sender.send("eye", 0, frame, **fields)
        with pytest.raises(InputError, match="in use"):
            Sender(url)
