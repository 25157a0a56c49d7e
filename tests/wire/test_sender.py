import threading

import msgpack
import numpy as np
import pytest
import zmq

from octstream import DeliveryError, InputError, Sender
from octstream.sources.listener import Listener
from tests.rig import free_address

FRAME = np.zeros((16, 16), np.uint8)


@pytest.fixture
def url():
    return f"tcp://{free_address()}"


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


def test_it_waits_for_a_plain_subscriber_and_drops_nothing(url, context):
    subscriber, buffer = context.socket(zmq.SUB), np.zeros((256, 256), np.uint8)
    subscriber.rcvhwm, subscriber.rcvtimeo = 1, 60_000
    subscriber.subscribe("")

    def reused():
        for number in range(400):
            buffer[:] = number % 256
            yield buffer

    def scanner():
        with Sender(url) as sender:
            sender.play("eye", reused(), repeats=2, spacing_um=np.array([1, 2, 3]))

    (thread := threading.Thread(target=scanner)).start()
    thread.join(0.2)
    subscriber.connect(url)
    for number in range(400):
        topic, header, pixels = subscriber.recv_multipart()
        expected = {"index": number // 2, "repeat": number % 2, "repeats": 2, "spacing_um": [1, 2, 3], "dtype": "uint8"}
        assert topic == b"bscan" and msgpack.unpackb(header).items() >= expected.items()
        assert pixels == bytes([number % 256]) * buffer.size
    assert msgpack.unpackb(subscriber.recv_multipart()[1]).items() >= {"type": "end", "count": 200}.items()
    thread.join()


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
                message.reply("no such thing" if isinstance(message, messages.End) else None)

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
            (FRAME, {"upsample": 3}, "upsample"),
            (FRAME, {"meta": {"when": object()}}, "cannot be encoded"),
        ]:
            with pytest.raises(InputError, match=cause):
                sender.send("eye", 0, frame, **fields)
        with pytest.raises(InputError, match="in use"):
            Sender(url)
