"""Enhance one scan from file to file, holding a few slices at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files import Scan
from octstream.files.bscans import BLOCK_BYTES
from octstream.files.export import derivation
from octstream.files.header import VolumeHeader
from octstream.files.opening import ScanSource
from octstream.files.outputs import whole
from octstream.files.writing import VOLUME_SUFFIXES, suffix_among, write_volume
from octstream.kernels.cores import cores
from octstream.measure.spacing import Spacing, believable
from octstream.model.outputs import Slice
from octstream.model.scan import Frames
from octstream.pipeline.cautions import cautions
from octstream.pipeline.job import Job
from octstream.pipeline.offline import slices
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.report import Report, report
from octstream.pipeline.warm_up import warm_up
from octstream.store.reader import StoredVolume
from octstream.store.whole import write_volume as write_store
from octstream.tasks.reading import Reading

OUTPUT_SUFFIXES = (".ome.zarr", *VOLUME_SUFFIXES)
# The options that change no pixel, and the outputs that keep each.
_KEPT_IN = {"eye": (".ome.zarr", ".dcm"), "directions": (".ome.zarr", ".dcm"), "range": (".ome.zarr",)}

Progress = Callable[[Iterable[Any], int], Iterable[Any]]  # wraps the slices as they are made, given how many will be


@dataclass(frozen=True)
class Enhanced:
    slices: int
    report: Report
    cautions: list[str]


def enhance_file(
    source: ScanSource,
    output: Path,
    recipe: Recipe,
    reading: Reading,
    *,
    overwrite: bool = False,
    protected: Sequence[Path] = (),
    threads: int | None = None,
    compiling: Callable[[], object] = lambda: None,
    progress: Progress = lambda made, total: made,
) -> Enhanced:
    """`protected` are further inputs, never to be replaced."""
    suffix = suffix_among(output, OUTPUT_SUFFIXES)
    with reading.open(source) as scan:
        frames, count = reading.frames(scan)
        job, held, record = Job(recipe, scan.acquisition, frames), sorted(frames.held()), recipe.record()
        notes: dict[int, Any] = {}
        with (
            whole(output, [scan.path, *scan.members, *scan.parts, *protected], overwrite=overwrite) as path,
            closing(_made(recipe, job, held, notes, threads, compiling, progress)) as made,
        ):
            if suffix == ".ome.zarr":
                _remember(scan, (2 * (threads or cores()) + job.reach + 2) * reading.repeats)
                write_store(path, scan.name, frames, scan.acquisition, record, made, count=count, meta=scan.store_meta)
            else:
                shape = (count, scan.shape[1], scan.shape[2] * scan.acquisition.upsample)
                story = "; ".join([derivation(record[0]), *["missing slices are blank"] * (len(held) < count)])
                spacing, places = scan.acquisition.output_spacing_um, scan.store_meta.get("locations")
                if any(spacing) and suffix != ".npy":
                    warm_up(recipe, compiling)
                    spacing = _believed(job, held, spacing, shape)
                layout = VolumeHeader(shape, scan.dtype, spacing, scan.identity, story, scan.acquisition, places)
                write_volume(path, _with_blanks(made, layout), layout)
        found = report(count, held, notes, scan.acquisition, **_flaws(frames))
        told = [*scan.cautions, *_unused(reading, suffix), *cautions(frames, scan.acquisition, notes)]
        return Enhanced(len(held), found, told + list(filter(None, [found.false_spacing])))


def _flaws(frames: Frames) -> dict[str, Any]:
    """What a store's own report holds against it. An output of any format inherits that."""
    if not isinstance(frames, StoredVolume):
        return {}
    said = frames.attributes
    return {
        "missing_repeats": sum(frames.run_length(index) - frames.count(index) for index in frames.held()),
        "open_ended": said["open_ended"] or not (said["sealed"] or said["expected"]),
        "doubts": said["doubts"],
    }


def _believed(job: Job, held: list[int], spacing_um: Spacing, shape: tuple[int, int, int]) -> Spacing:
    """A header is written before its slices, so the middle one, or else a few more, are asked for the retina's size."""
    tried = dict.fromkeys(held[len(held) * quarter // 4] for quarter in (2, 1, 3))
    retina_px = next(filter(None, (job.compute(index).notes.get("retina_px") for index in tried)), None)
    return believable(spacing_um, retina_px, shape[0], shape[2])[0]


def _unused(reading: Reading, suffix: str) -> list[str]:
    return [
        f"--{name} has no effect, since a {suffix} file has no place for it"
        for name, suffixes in _KEPT_IN.items()
        if getattr(reading, name) is not None and suffix not in suffixes
    ]


def _remember(scan: Scan, count: int) -> None:
    """A store takes each raw frame a few slices after the job did, and a PNG costs as much to decode as to enhance."""
    scan.read = lru_cache(min(count, BLOCK_BYTES // (math.prod(scan.shape[1:]) * scan.dtype.itemsize)))(scan.read)


def _made(
    recipe: Recipe,
    job: Job,
    held: list[int],
    notes: dict[int, Any],
    threads: int | None,
    compiling: Callable[[], object],
    progress: Progress,
) -> Any:
    """A generator, so that the kernels are loaded only once the writer has accepted the volume. Fills `notes`."""
    warm_up(recipe, compiling)
    made: Any = slices(job, held, threads)
    with closing(made):  # its threads must end before the input is closed
        for index, done in progress(made, len(held)):
            notes[index] = done.notes
            yield index, done


def _with_blanks(made: Iterable[tuple[int, Slice]], layout: VolumeHeader) -> Iterator[np.ndarray]:
    blank, written = np.zeros(layout.shape[1:], layout.dtype), 0
    for index, done in made:
        yield from [blank] * (index - written)
        yield done.enhanced
        written = index + 1
    yield from [blank] * (layout.shape[0] - written)
