"""The scanner's end of the wire."""

import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import google_crc32c
import numpy as np
from numpy.typing import ArrayLike

from octstream.model.errors import InputError
from octstream.wire import messages
from octstream.wire.keys import KeyPath
from octstream.wire.outbox import Letter, Outbox

WINDOW_MESSAGES, WINDOW_MIB = 256, 64  # the most that may await a receipt before a call blocks
BUFFER_MIB = 256  # the same where no call may block: three seconds of a 200 kHz scanner, or a daemon's restart
UNRECORDED_FRAMES = 4  # that may be on their way where no call may block
MAX_SCANS = 64  # that are remembered without their `end`


class DeliveryError(ConnectionError):
    """The daemon did not take a message in time, or refused it."""


def paced[Item](items: Iterable[Item], rate: float | None) -> Iterator[Item]:
    """The items at `rate` a second, or as they come."""
    if rate is not None and not rate > 0:
        raise InputError(f"the rate must be above zero, not {rate}")
    due = time.perf_counter()
    for item in items:
        if rate:
            time.sleep(max(due - time.perf_counter(), 0))
            due = max(due + 1 / rate, time.perf_counter() - 0.1)  # no burst after a stall
        yield item


@dataclass
class _Scan:
    """What has been sent of one acquisition."""

    id: str
    count: int | None = None
    extent: int = 0  # one past the last index, whether it was sent or dropped
    sent: dict[tuple[int, int], int] = field(default_factory=dict)  # the pixels' checksum, by index and repeat
    has_gaps: bool = False
    has_twins: bool = False  # a frame came twice
    has_ended: bool = False  # it is kept until its end is confirmed, for `end` to be called again

    def is_over(self, frame: messages.Frame, checksum: int) -> bool:
        """Whether this frame is of the next scan. After twins, the daemon must tell which scan they began."""
        differs = self.sent.get((frame.index, frame.repeat), checksum) != checksum
        recounted = None not in (frame.count, self.count) and frame.count != self.count
        return self.has_ended or recounted or (differs and (self.has_gaps or not self.has_twins))


class Sender:
    """Sends frames to a daemon, and never drops one in silence. Use it from one thread at a time.

    Each message is kept until the daemon confirms that it is stored, and is sent again if the daemon restarts.

    Parameters
    ----------
    url : str
        The address to bind, which the daemon has as its `--source`.
    timeout : float or None
        Seconds without progress after which a call that waits raises DeliveryError. None waits for ever.
    key : str or path, optional
        A client's file from `octstream keys`.
    block : bool
        If true, `send` waits while there is no daemon or the buffer is full. If false, neither `send` nor `end` ever
        waits: a frame that finds no room is dropped, and its volume shows it as missing. `flush` and `close` still
        wait, and raise whatever has gone wrong.
    buffer_mib : float, optional
        The most that may await confirmation: 64, or 256 if `block` is false.

    Attributes
    ----------
    dropped : int
        How many frames have been dropped, which only happens if `block` is false.

    Examples
    --------
    >>> with Sender("tcp://127.0.0.1:5555") as sender:  # doctest: +SKIP
    ...     for index, bscan in enumerate(bscans):
    ...         sender.send("eye-17", index, bscan, count=len(bscans), eye="OD")
    ...     sender.end("eye-17")
    """

    def __init__(
        self,
        url: str = messages.SOURCE_URL,
        *,
        timeout: float | None = 60,
        key: KeyPath | None = None,
        block: bool = True,
        buffer_mib: float | None = None,
    ) -> None:
        if buffer_mib is not None and not buffer_mib > 0:
            raise InputError(f"buffer_mib must be above zero, not {buffer_mib}")
        self.url, self.timeout, self.dropped = url, timeout, 0
        self._block, self._budget = block, (buffer_mib or (WINDOW_MIB if block else BUFFER_MIB)) * 2**20
        self._scans: dict[tuple[str, str | None, bool], _Scan] = {}  # by name, given id and `record`; latest last
        self._outbox = Outbox(url, key)
        weakref.finalize(self, self._outbox.close, 1000)  # for one that is never closed: pyzmq would wait for ever
        if not block:
            threading.Thread(target=self._outbox.deliver, name="octstream-sender", daemon=True).start()

    def wait(self) -> None:
        """Block until a daemon is connected. Sending does this by itself, unless `block` is false."""
        self._until(lambda: self._outbox.connected)

    def send(self, volume: str, index: int, frame: ArrayLike, **fields: Any) -> None:
        """Send a copy of one B-scan.

        Parameters
        ----------
        volume : str
            The scan's name.
        index : int
            The slice's position in the volume, from 0.
        frame : (depth, A-scan) array_like
        **fields
            The header's optional fields, such as `count`, `spacing_um`, `eye`, `time_ns`, `meta` and `record`.
            Without a `scan_id`, the frames of one name share a new one until `end`, another `count`, or other pixels
            at an index that was sent.

        Raises
        ------
        InputError
            On a frame that the daemon would refuse, or a field that does not exist.
        DeliveryError
            If the daemon takes nothing for `timeout` seconds, or has refused an earlier message.
        """
        if unknown := sorted(fields.keys() - messages.OPTIONAL):
            raise InputError(f"a frame has no field {unknown[0]!r}. Its fields are {', '.join(messages.OPTIONAL)}")
        array = np.asarray(frame)
        header = fields | {"volume": volume, "index": index}
        header |= {"shape": array.shape, "dtype": messages.dtype_text(array.dtype)}
        pixels = array.tobytes()
        checked = messages.parse(messages.read_header(self._pack("bscan", header)[1]), [pixels])
        assert isinstance(checked, messages.Frame)
        if self._block:
            outbox = self._outbox
            self._until(lambda: outbox.connected and len(outbox) < WINDOW_MESSAGES and outbox.bytes < self._budget)

        checksum, position = google_crc32c.value(pixels) if checked.record else 0, (checked.index, checked.repeat)
        scan = self._scan_of(checked, checksum)
        if not self._block and not self._make_room(checked, scan):
            self.dropped += 1
            scan.has_gaps = True
        else:
            receipt, parts = self._pack("bscan", header | {"scan_id": scan.id})
            messages.read_header(parts)  # the id may have taken it past the limit
            self._outbox.put(receipt, Letter([*parts, pixels], False, checked.record))
            if checked.record:
                scan.has_twins |= position in scan.sent
                scan.sent[position] = checksum
        if self._block:
            self._until(lambda: not self._outbox.unsent)
        elif self._outbox.unsent > 2:  # a caller that keeps the GIL leaves the delivering thread few turns
            self._outbox.step(blocking=False)

    def end(self, volume: str, count: int | None = None, *, scan_id: str | None = None) -> None:
        """Seal a volume. When this returns, the daemon has all its frames on the disk, unless `block` is false.

        Parameters
        ----------
        volume : str
            The scan's name.
        count : int, optional
            Its number of slices, in place of the one that its frames gave.
        scan_id : str, optional
            Which scan of that name, if it is not the latest.

        Raises
        ------
        DeliveryError
            If the daemon does not answer, or no longer has every frame: its store was moved, say.
        """
        keys = [key for key, scan in self._scans.items() if key[0] == volume and scan_id in (None, scan.id)]
        key = max(reversed(keys), key=lambda key: key[2], default=None)  # a recorded scan before the aiming after it
        header: dict[str, Any] = {"volume": volume, "count": count, "scan_id": scan_id}
        if key:
            scan, record = self._scans[key], key[2]
            header |= {"scan_id": scan.id, "record": record, "frames": len(scan.sent)}
            scan.has_ended = True
            if record and scan.has_gaps:
                header["count"] = max((scan.count if count is None else count) or 0, scan.extent)
        receipt, parts = self._pack("end", header)
        record = messages.parse(messages.read_header(parts), ()).record
        if self._block or record or self._outbox.connected:
            self._outbox.put(receipt, Letter(parts, record, record))
        if self._block:
            self.flush()
        if key:
            del self._scans[key]

    def play(
        self,
        volume: str,
        bscans: Iterable[ArrayLike],
        *,
        rate: float | None = None,
        repeats: int = 1,
        **fields: Any,
    ) -> int:
        """Send the B-scans of a new scan in order, and then seal it.

        Parameters
        ----------
        volume : str
            The scan's name.
        bscans : iterable of (depth, A-scan) array_like
        rate : float, optional
            B-scans a second. By default, as fast as the daemon takes them.
        repeats : int
            Each run of this many B-scans was taken at one position.
        **fields
            As for `send`. Give `count` if the number of slices is known.

        Returns
        -------
        int
            The slices that were sent.
        """
        if "repeat" in fields or not isinstance(repeats, int | np.integer) or repeats < 1:
            raise InputError("play numbers the repeats by itself: give it only repeats, a whole number above zero")
        if fields.get("scan_id") is None:
            fields["scan_id"] = messages.new_scan_id()
        if self._block:
            self.wait()
        sent = 0
        for frame in paced(bscans, rate):
            index, repeat = divmod(sent, repeats)
            marks = {"repeat": repeat, "repeats": repeats} if repeats > 1 else {}
            self.send(volume, index, frame, **fields, **marks)
            sent += 1
        slices = -(-sent // repeats)
        count = max(slices, fields.get("count") or 0) if fields.get("record") is not False else None
        self.end(volume, count, scan_id=fields["scan_id"])
        return slices

    def flush(self) -> None:
        """Block until the daemon has stored all that was sent."""
        self._until(lambda: len(self._outbox) <= (0 if self._block else self._outbox.unrecorded))

    def close(self) -> None:
        """Flush, and release the port."""
        if not self._outbox.closed:
            try:
                self.flush()
            finally:
                self._outbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._outbox.close(1000 if self._outbox.connected else 0)

    def _pack(self, kind: str, header: Mapping[str, Any]) -> tuple[int, list[bytes]]:
        """A message's receipt, and its topic and header."""
        if self._outbox.closed:
            raise DeliveryError("this Sender has been closed")
        receipt = next(self._outbox.receipts)
        try:
            return receipt, messages.pack(kind, {**header, "receipt": receipt})
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the header cannot be encoded: {error}") from None

    def _scan_of(self, frame: messages.Frame, checksum: int) -> _Scan:
        scan = self._scans.pop(key := (frame.volume, frame.scan_id, frame.record), None)
        if scan is None or (frame.scan_id is None and scan.is_over(frame, checksum)):
            scan = _Scan(frame.scan_id or messages.new_scan_id())
        self._scans[key] = scan
        if len(self._scans) > MAX_SCANS:
            del self._scans[next(iter(self._scans))]
        scan.count, scan.extent = frame.count or scan.count, max(scan.extent, frame.index + 1)
        return scan

    def _make_room(self, frame: messages.Frame, scan: _Scan) -> bool:
        """Unrecorded frames give way to any that is newer."""
        outbox = self._outbox

        def is_full() -> bool:
            # A scan's first frame has room of its own, so that there is a store to show what is missing.
            budget = self._budget if scan.sent or not frame.record else 2 * self._budget + frame.pixels.nbytes
            return outbox.bytes >= budget or (not frame.record and outbox.unrecorded >= UNRECORDED_FRAMES)

        if is_full():
            outbox.step(blocking=False)
        while is_full() and outbox.drop_unrecorded():
            self.dropped += 1
        return not is_full()

    def _until(self, done: Callable[[], bool]) -> None:
        outbox = self._outbox
        since, awaited = time.monotonic(), len(outbox)
        while True:
            busy = outbox.step()
            if outbox.refusals:
                refusals, outbox.refusals = outbox.refusals, []
                raise DeliveryError(f"the daemon refused {len(refusals)} message(s): {refusals[0]}")
            if done():
                return
            if len(outbox) < awaited:
                since, awaited = time.monotonic(), len(outbox)
            if self.timeout is not None and time.monotonic() - since > self.timeout:
                who = "the daemon stored nothing" if outbox.connected else "no daemon connected"
                raise DeliveryError(f"{who} on {self.url} for {self.timeout:g} s; {awaited} message(s) are unconfirmed")
            if not busy:
                outbox.wait()
