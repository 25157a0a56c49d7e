"""`python -m octstream.tasks.segmenter` makes the shipped weights again, each network on a core of its own."""

from pathlib import Path

import click
from joblib import Parallel, delayed

from octstream.segment.networks import WEIGHTS
from octstream.tasks.segmenter.training import COURSES, export, train

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def rebuild(name: str, output: Path, checkpoints: Path | None) -> None:
    network = train(name, COURSES[name].steps, checkpoints and checkpoints / f"{name}.pt", click.echo)
    export(name, network, output / f"{name}.onnx")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(COURSES)))
@click.option("--output", type=FOLDER, default=WEIGHTS, help="The folder to write to.  [default: the package's own]")
@click.option("--checkpoints", type=FOLDER, help="Keep the progress here, and go on from it after an interruption.")
def main(names: tuple[str, ...], output: Path, checkpoints: Path | None) -> None:
    """Train the segmenter's networks on the phantom: both, or those named."""
    names = names or tuple(COURSES)
    Parallel(len(names))(delayed(rebuild)(name, output, checkpoints) for name in names)


if __name__ == "__main__":
    main()
