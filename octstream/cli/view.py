"""`octstream view`: the viewer over stored scans."""

import sys
import threading
from contextlib import suppress
from pathlib import Path

import click

from octstream.daemon import defaults


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--http", metavar="HOST:PORT", help=f"Where to serve.  [default: {defaults.HTTP}, or any free port]")
@click.option(
    "--token-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Ask browsers for the token in this file. An address beyond this machine needs one.",
)
@click.option("--allow-host", metavar="NAME", multiple=True, help="Another name by which browsers reach this machine.")
@click.option("--browser/--no-browser", default=True, help="Open the viewer, when run from a terminal.")
def view(folder: Path, http: str | None, token_file: Path | None, allow_host: tuple[str, ...], browser: bool) -> None:
    """Show the stores in FOLDER and the folders below it, or one store, in a browser.

    It needs no scanner and writes nothing to FOLDER, so it can run beside a daemon or on a read-only disk.
    """
    import signal
    import webbrowser

    from octstream.cli.serve import leave
    from octstream.daemon import logs
    from octstream.viewer.routes import viewer_routes
    from octstream.viewer.server import WebServer
    from octstream.wire.ports import free_address

    logs.configure()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with WebServer(http or free_address(defaults.HTTP), token_file, allow_host) as server, suppress(KeyboardInterrupt):
        routes = viewer_routes(folder)
        click.echo(f"The viewer is at {server.url} until Ctrl-C.")
        if browser and sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve(routes)
    leave(0)
