"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
from typing import Any

import click

from octstream import __version__
from octstream.cli.batch import batch
from octstream.cli.bench import bench
from octstream.cli.demo import demo
from octstream.cli.enhance import enhance
from octstream.cli.evaluate import evaluate
from octstream.cli.export import export
from octstream.cli.keys import keys
from octstream.cli.measure import measure
from octstream.cli.quality import quality
from octstream.cli.replay import replay
from octstream.cli.serve import serve
from octstream.cli.train import train
from octstream.cli.view import view
from octstream.model.errors import InputError


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        """The commands expand patterns themselves. On Windows, click would turn one into many arguments."""
        atexit.register(gc.freeze)  # or Python's exit spends a fifth of a second collecting the libraries' objects
        return super().main(*arguments, windows_expand_args=False, **options)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:  # as after `| head`, which click ends quietly
            raise
        except (InputError, OSError) as error:
            raise BadInput(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="octstream")
def main() -> None:
    """Segment, denoise and store retinal OCT scans as they are acquired.

    Research software: not cleared for diagnosis.
    """


main.add_command(serve)
main.add_command(demo)
main.add_command(view)
main.add_command(keys)
main.add_command(enhance)
main.add_command(replay)
main.add_command(export)
main.add_command(measure)
main.add_command(batch)
main.add_command(train)
main.add_command(evaluate)
main.add_command(quality)
main.add_command(bench)
