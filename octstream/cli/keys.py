"""`octstream keys`: what the daemon needs before it may be reached from other machines."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("clients", nargs=-1)
def keys(folder: Path, clients: tuple[str, ...]) -> None:
    """Make CURVE keys and an HTTP token in FOLDER, with a key for each of CLIENTS (default: scanner, subscriber).

    Run it again to add a client; nothing is replaced. To shut one out, delete its file from FOLDER/allowed.
    """
    from octstream.wire.keys import make_keys

    for path in make_keys(folder, clients or ("scanner", "subscriber")):
        click.echo(f"made {path}")
    click.echo(f"\nDaemon:  octstream serve --keys {folder} --token-file {folder / 'http.token'}")
    click.echo(f"Clients: give each its file from {folder / 'clients'}, and pass it as key= to Sender or Subscriber")
