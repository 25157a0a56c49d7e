"""`octstream demo`: the daemon with a simulated scanner."""

import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from octstream.cli.serve import leave, start
from octstream.daemon import defaults
from octstream.wire.ports import free_address

if TYPE_CHECKING:
    from octstream.daemon.service import Service

RATE, PAUSE_S = 15, 2  # slow enough to watch


@click.command()
@click.option("--once", is_flag=True, help="Exit after one volume.")
@click.option(
    "--store", default=defaults.STORE, type=click.Path(file_okay=False, path_type=Path), help="The scans' folder."
)
@click.option("--volumes", default=8, type=click.IntRange(1), help="Eyes to scan. The viewer stays up afterwards.")
@click.option("--slices", default=100, type=click.IntRange(1, 10_000), help="B-scans in a volume.")
@click.option("--browser/--no-browser", default=True, help="Open the viewer, when run from a terminal without --once.")
def demo(once: bool, store: Path, volumes: int, slices: int, browser: bool) -> None:
    """Run the daemon with a simulated scanner, and watch it in the viewer."""
    from concurrent.futures import Future

    from octstream.daemon.settings import Settings

    source, publish = (f"tcp://{address}" for address in (free_address(), free_address(defaults.PUBLISH)))
    service = start(Settings(source=source, publish=publish, http=free_address(defaults.HTTP), store=store))
    scanned: Future[None] = Future()

    def operate() -> None:
        try:
            service.ready.wait()
            if browser and not once and sys.stdout.isatty():
                import webbrowser

                threading.Thread(target=webbrowser.open, args=[service.web.url], daemon=True).start()
            _scan(service, 1 if once else volumes, slices, None if once else RATE)
            scanned.set_result(None)
        except Exception as error:
            scanned.set_exception(error)
        if once or scanned.exception():
            service.stop()

    threading.Thread(target=operate, name="scanner", daemon=True).start()
    well = service.run()
    if scanned.done():
        scanned.result()
    counts = service.metrics.counts()
    if once and (not counts["complete"] or counts["failed"]):
        raise click.ClickException("the volume was not completed")
    leave(0 if well else 1)


def _scan(service: "Service", volumes: int, slices: int, rate: float | None) -> None:
    from octstream.simulate.scanner import patient, scan
    from octstream.wire.sender import Sender

    with Sender(service.settings.source) as sender:
        for number in range(volumes):
            time.sleep(PAUSE_S if number else 0)
            scan(sender, name := f"phantom-{number + 1}", patient(number, slices), rate=rate)
    while (last := next(each for each in service.volumes() if each["volume"] == name))["state"] == "open":
        time.sleep(0.1)
    click.echo(f"{last['count']} slices, {last['state']}: {service.stores.folder / last['path']}")
    if rate:
        click.echo(f"The scanner is done. The viewer stays at {service.web.url} until Ctrl-C.")
