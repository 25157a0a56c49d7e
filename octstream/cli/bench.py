"""`octstream bench`."""

from pathlib import Path

import click

from octstream.cli import options

LIVE_S, MAX_BYTES = 5, 2 * 2**30  # about how long the daemon is timed, and the most that it may store


@click.command()
@click.option(
    "--shape", type=options.Numbers(int, (2,)), default="450x900", metavar="DEPTHxASCANS", help="As acquired."
)
@click.option("--dtype", type=click.Choice(["uint8", "int8", "uint16", "float32"]), default="uint8")
@click.option("--upsample", type=options.FACTORS, default=1, help="Restore the A-scans that the scanner skipped.")
@click.option("--profile", default="default", metavar="NAME|PATH")
@click.option("--method", type=options.METHODS, default="ssr")
@click.option("--slices", type=click.IntRange(3, 100_000), help=f"Frames to send.  [default: about {LIVE_S} s of work]")
@options.threads
@click.option(
    "--disk",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder on the disk that will hold the scans. Nothing is left in it.  [default: the temporary folder]",
)
@click.option("--peers", is_flag=True, help="Also time OpenCV, scikit-image and BM3D, where they are installed.")
def bench(
    shape: tuple[int, int],
    dtype: str,
    upsample: int,
    profile: str,
    method: str,
    slices: int | None,
    threads: int | None,
    disk: Path | None,
    peers: bool,
) -> None:
    """Find the A-scan rate that this machine sustains, with a real daemon and the phantom."""
    import numpy as np

    from octstream.kernels.cores import cores
    from octstream.model.scan import Acquisition, check_frame
    from octstream.pipeline.recipe import Recipe
    from octstream.pipeline.warm_up import warm_up
    from octstream.tasks.bench.live import stream
    from octstream.tasks.bench.scan import Sweep
    from octstream.tasks.bench.timing import peer_seconds, stage_seconds

    options.stop_cleanly()
    check_frame(shape, np.dtype(dtype))
    recipe, acquisition, threads = Recipe.load(profile, method), Acquisition(upsample), threads or cores()
    recipe.check(acquisition)
    warm_up(recipe, options.say_compiling)
    scan = Sweep(slices or 200, shape, np.dtype(dtype))
    click.echo(f"{shape[0]}×{shape[1]} {dtype}, {method}, profile {profile}, upsample {upsample}, {threads} threads")

    stages = stage_seconds(recipe, acquisition, scan, budget_s=1.5)
    first, each = stages.pop("first slice"), sum(stages.values())
    _table("Reconstruction on one core, ms for a slice", stages | {"all": each, "the first slice": first})

    if slices is None:
        room = MAX_BYTES // (scan[0].nbytes * (1 + upsample))
        scan = scan.of_length(max(10, min(round(LIVE_S * threads / each), room, 3000)))
    live = stream(scan, upsample, ["--profile", profile, "--method", method, "--threads", str(threads)], disk)
    daemon = {name.replace("_", " "): seconds / len(scan) for name, seconds in live.stage_seconds.items()}
    _table("In the daemon, ms for a slice, side by side and with their waits", daemon)

    rate = len(scan) / live.seconds
    if peers:
        click.echo("\nOther denoisers, ms for a frame")
        for name, seconds in peer_seconds(scan[0]).items():
            times = f"{1000 * seconds:9.1f}   octstream is {rate * seconds:,.1f} times as fast" if seconds else ""
            click.echo(f"  {name:<30}{times or 'not installed'}")
    click.echo(
        f"\nSustained: {rate:,.1f} frames a second, or {rate * shape[1] / 1000:,.1f} kHz of A-scans "
        f"({len(scan):,} frames in {live.seconds:.1f} s, end to end)"
    )


def _table(title: str, seconds: dict[str, float]) -> None:
    click.echo(f"\n{title}")
    for name, value in seconds.items():
        click.echo(f"  {name:<30}{1000 * value:9.2f}")
