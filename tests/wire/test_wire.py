import json
import subprocess
import sys

import msgpack
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from octstream import InputError, SliceMessage
from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition
from octstream.wire import messages
from tests.rig import free_address

GOOD = {"v": 1, "type": "bscan", "volume": "a", "index": 3, "shape": [16, 20], "dtype": "uint8"}


def parse(header, *payload):
    parts = [b"bscan", header if isinstance(header, bytes) else msgpack.packb(header), *payload]
    return messages.parse(messages.read_header(parts), payload)


def test_a_full_header_becomes_a_typed_frame():
    pixels = np.arange(320, dtype=">u2").reshape(16, 20)
    fields = {"dtype": ">u2", "axes": "ascan,depth", "upsample": 2, "spacing_um": [1, 2, 3], "repeat": 1, "repeats": 4}
    meta = {"eye": "OD", 7: b"\x00", "gain": float("nan")}
    bscan = parse(GOOD | fields | {"meta": meta, "unknown": [], "scale": None}, pixels.tobytes())
    np.testing.assert_array_equal(bscan.pixels, pixels.T)
    assert (bscan.index, bscan.repeat, bscan.repeats, bscan.acquisition) == (3, 1, 4, Acquisition(2, (1, 2, 3)))
    assert bscan.meta == {"eye": "OD", "7": "AA==", "gain": "nan"}
    assert "OD" not in repr(bscan)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"v": 2}, "v must be"),
        ({"type": "slice"}, "type must be"),
        ({"volume": 5}, "volume must be text"),
        ({"index": -1}, "index must be"),
        ({"index": True}, "index must be"),
        ({"index": 100_000}, "index must be"),
        ({"scan_id": 7}, "scan_id must be"),
        ({"record": 0}, "record must be"),
        ({"eye": "left"}, "eye must be"),
        ({"count": 100_001}, "count must be"),
        ({"shape": [8, 40]}, "two sides"),
        ({"shape": [16_384, 16_384]}, "at most"),
        ({"shape": [16, 21]}, "336 bytes, not 320"),
        ({"dtype": "object"}, "integers or floats"),
        ({"dtype": "u1,u1"}, "dtype must be"),
        ({"repeat": 2, "repeats": 2}, "repeat must be"),
        ({"upsample": 3}, "upsample must be"),
        ({"meta": "x"}, "meta must be a map"),
        ({"meta": {"x": "y" * 70_000}}, "a header has at most"),
        ({"meta": json.loads('{"a":' * 40 + "1" + "}" * 40)}, "nested"),
    ],
)
def test_a_fault_is_refused_with_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        parse(GOOD | change, bytes(320))


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=8)
    | st.binary(max_size=8)
    | st.sampled_from([1, 16, "u1", "f", "end", "log", msgpack.ExtType(1, b"x"), msgpack.Timestamp(1)])
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(scalars, inner), max_leaves=6
)


@given(st.dictionaries(st.sampled_from([*GOOD, *messages.OPTIONAL]), values, max_size=2))
def test_any_field_is_parsed_or_refused(change):
    try:
        message = parse(GOOD | change, bytes(320))
    except InputError:
        return
    if isinstance(message, messages.Frame):
        assert message.pixels.nbytes == 320
        json.dumps(message.meta, allow_nan=False)


@given(st.integers(0, 60), st.binary(max_size=6), st.integers(0, 6))
def test_any_bytes_are_parsed_or_refused(place, junk, cut):
    header = msgpack.packb(GOOD)
    try:
        assert parse(header[:place] + junk + header[place + cut :], bytes(320)).pixels.nbytes == 320
    except InputError as error:
        assert str(error)


@given(st.none() | st.integers(0, 300 * 500 - 1))
@example(300 * 500 - 1)
def test_fluid_travels_only_if_there_is_any(pixel):
    fluid, rows = np.zeros((300, 500), np.uint8), np.zeros((8, 500), np.float32)
    if pixel is not None:
        fluid.flat[pixel] = 2
    done = Slice(enhanced=fluid, boundaries=rows, labels=fluid, confidence=rows, fluid=fluid)
    header, parts = SliceMessage.of(done, "eye", None, 0, (None,) * 3).encode()
    assert parts[-1].size == (0 if pixel is None else fluid.size)
    np.testing.assert_array_equal(SliceMessage.decode(header, [part.tobytes() for part in parts]).fluid, fluid)


def test_ends_that_are_never_closed_do_not_hang_the_collector():
    code = (
        "import gc, sys, octstream; url = sys.argv[1]; "
        "ends = [octstream.Sender(url, block=False), octstream.Subscriber(url)]; "
        "ends.append(ends); del ends; gc.collect(); octstream.Sender(url).close()"
    )
    subprocess.run([sys.executable, "-c", code, f"tcp://{free_address()}"], check=True, timeout=100)


def test_the_ends_of_the_wire_import_nothing_heavy():
    code = "import sys; from octstream import Sender, Subscriber; print({'numba', 'zarr', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
