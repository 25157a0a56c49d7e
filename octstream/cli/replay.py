"""`octstream replay`."""

import time
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from octstream.cli import options
from octstream.daemon import defaults

POSITIVE = click.FloatRange(0.001, 1e6)


@click.command()
@click.argument("source", metavar="INPUT", type=options.PATH)
@click.option("--bind", default=defaults.SOURCE, metavar="URL", help="The daemon's --source.")
@click.option("--rate", type=POSITIVE, metavar="FPS", help="B-scans a second.  [default: as fast as they are taken]")
@click.option("--volume", metavar="NAME", help="Name of the scan.  [default: that of INPUT]")
@click.option("--timeout", type=POSITIVE, default=120, metavar="SECONDS", help="How long to wait for the daemon.")
@click.option("--key", type=options.PATH, help="A client's file from `octstream keys`, to bind beyond this machine.")
@options.reading
@options.series
def replay(
    source: Path, bind: str, rate: float | None, volume: str | None, timeout: float, key: Path | None, **settings: Any
) -> None:
    """Play a scan to the daemon, as a scanner would.

    INPUT is anything that `enhance` reads. The profile and the method are those of the daemon.
    """
    import msgpack

    from octstream.tasks.reading import Reading
    from octstream.wire.messages import MAX_HEADER
    from octstream.wire.sender import Sender, paced

    reading = Reading(**settings)
    with reading.open(source) as scan:
        frames, count = reading.frames(scan)
        options.caution(scan.cautions, source)
        volume = volume or scan.name
        meta = scan.store_meta
        places = {"locations": meta.pop("locations")} if "locations" in meta else {}  # sent with the first frame alone
        if places and len(msgpack.packb(meta | places)) > MAX_HEADER - 4096:
            options.caution(["its DICOM frame locations are too long for a frame's header, and are not kept"], source)
            places = {}
        declared = asdict(scan.acquisition) | {"count": count, "scan_id": (scan_id := uuid.uuid4().hex)}
        fields = {name: value for name, value in declared.items() if value is not None}
        total = sum(map(frames.count, frames.held()))
        held = ((index, frames.read(index)) for index in sorted(frames.held()))
        bscans = ((index, repeat, max(run) + 1, run[repeat]) for index, run in held for repeat in sorted(run))
        with Sender(bind, timeout=timeout, key=key) as sender:
            options.say(f"Waiting for a daemon on {bind}")
            sender.wait()
            start = time.perf_counter()
            for index, repeat, repeats, bscan in options.progress(paced(bscans, rate), total, "B-scan"):
                marks = {"repeat": repeat, "repeats": repeats} if repeats > 1 else {}
                sender.send(volume, index, bscan, **fields, **marks, meta=meta | places)
                places = {}
            sender.end(volume, count, scan_id=scan_id)
    click.echo(f"Sent {options.counted(total, 'B-scan')} as {volume} in {time.perf_counter() - start:.1f} s")
