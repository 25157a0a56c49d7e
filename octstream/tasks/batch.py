"""Enhance a tree of scans, on this machine's cores or on a Dask cluster."""

import hashlib
import json
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from octstream.files.finding import RECEIPTS
from octstream.files.folders import check_names
from octstream.files.opening import needs_layout
from octstream.kernels.cores import cores
from octstream.model.errors import InputError, needs_extra
from octstream.pipeline.recipe import Recipe
from octstream.store.disk import write_whole
from octstream.store.layout import Record
from octstream.tasks.archive import Found
from octstream.tasks.enhance import Progress, enhance_file
from octstream.tasks.reading import Reading


@dataclass(frozen=True)
class Outcome:
    found: Found
    state: Literal["enhanced", "done before", "failed"]
    slices: int = 0
    messages: Sequence[str] = ()
    verdict: str | None = None
    flagged: Mapping[str, Sequence[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    """All that a worker on another machine needs, besides the shared disk."""

    folder: Path
    suffix: str
    record: Record  # the recipe, with its profile's arrays
    reading: Reading
    overwrite: bool = False
    segmenter: Any = None  # the `Custom` model that the operator named, since a record never loads one

    def output(self, found: Found) -> Path:
        return self.folder / f"{found.name}{self.suffix}"

    def run(self, found: Found, threads: int, progress: Progress = lambda made, total: made) -> Outcome:
        try:
            return self._run(found, threads, progress)
        except (InputError, OSError) as error:
            return Outcome(found, "failed", messages=[str(error)])
        except CancelledError:
            raise
        except Exception as error:  # whatever one scan sets off, the others are still worth doing
            return Outcome(found, "failed", messages=[f"{type(error).__name__}: {error}"])

    def _run(self, found: Found, threads: int, progress: Progress) -> Outcome:
        if found.problem:
            raise InputError(found.problem)
        output, receipt = self.output(found), self.folder / RECEIPTS / f"{found.name}{self.suffix}.json"
        made_from = {"input": _fingerprint(found), "settings": self._settings}
        if output.exists() and (kept := _read_receipt(receipt)).items() >= made_from.items():
            return Outcome(found, "done before", verdict=kept.get("verdict"), flagged=kept.get("flagged", {}))
        if output.exists() and not self.overwrite:
            raise InputError(
                f"{output} exists, and was not made from this input as it is now with these settings. "
                "Give --overwrite to replace it, or another output folder"
            )
        cautions = _check_order(found)

        # A run may be killed at any point, and must leave no receipt beside an output that it does not describe.
        receipt.parent.mkdir(parents=True, exist_ok=True)
        if replacing := output.exists():
            receipt.unlink(missing_ok=True)
        else:
            write_whole(str(receipt), json.dumps(made_from).encode(), durable=True)
        layout: dict[str, Any] = {} if needs_layout(found.path) else {"shape": None, "dtype": None, "offset": 0}
        done = enhance_file(
            found.members or found.path,
            output,
            self._recipe,
            replace(self.reading, series=found.series, **layout),
            overwrite=replacing,
            threads=threads,
            progress=progress,
        )
        verdict, flagged = done.report.verdict, done.report.flagged
        write_whole(
            str(receipt), json.dumps(made_from | {"verdict": verdict, "flagged": flagged}).encode(), durable=True
        )
        return Outcome(found, "enhanced", done.slices, cautions + done.cautions, verdict, flagged)

    @cached_property
    def _recipe(self) -> Recipe:
        if self.segmenter:
            self.segmenter.start()  # a worker that lacks the model fails the scan, and not just its layers
        return Recipe.restore(*self.record, self.segmenter)

    @cached_property
    def _settings(self) -> str:
        attributes, arrays = self.record
        declared = [{name: value for name, value in attributes.items() if name != "version"}, asdict(self.reading)]
        digest = hashlib.sha256(json.dumps(declared, sort_keys=True).encode())
        for name in sorted(arrays):
            digest.update(arrays[name].tobytes())
        return digest.hexdigest()


def _read_receipt(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _check_order(found: Found) -> list[str]:
    try:
        return [*found.cautions, *check_names(found.members)]
    except InputError as error:
        raise InputError(
            f"{error}, in `octstream enhance`. If each image is a scan of its own, give --pattern unrelated"
        ) from error


def _fingerprint(found: Found) -> str:
    """Of the names, sizes and times of a scan's files: reading an archive again would take as long as a run."""
    files = found.members or (sorted(found.path.rglob("*")) if found.path.is_dir() else [found.path, *found.parts])
    facts = [(path.name, path.stat().st_size, int(path.stat().st_mtime)) for path in files if path.is_file()]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def run_here(batch: Batch, scans: Sequence[Found], threads: int | None = None) -> Iterator[Outcome]:
    """Several scans at once keep the cores busy on single images; two threads each shorten a long last one."""
    threads = threads or cores()
    workers, stopping = max(min(threads, len(scans)), 1), threading.Event()

    def until_stopped(made: Iterable[Any], total: int) -> Iterator[Any]:
        for item in made:
            if stopping.is_set():
                raise CancelledError
            yield item

    each = min(threads, max(2, threads // workers))
    with ThreadPoolExecutor(workers) as pool:
        try:
            for future in as_completed([pool.submit(batch.run, found, each, until_stopped) for found in scans]):
                yield future.result()
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)


def run_on_cluster(batch: Batch, scans: Sequence[Found], scheduler: str) -> Iterator[Outcome]:
    """One task for each scan, on one thread, since Dask runs as many tasks as a worker has threads."""
    try:
        import distributed
    except ImportError as error:
        raise needs_extra("--scheduler", "dask") from error
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        shared = client.submit(replace, batch, pure=False)  # the profile travels once, and not with every scan
        futures = {client.submit(Batch.run, shared, found, 1, pure=False): found for found in scans}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except Exception as error:  # the worker died, or cannot import octstream
                yield Outcome(futures[future], "failed", messages=[f"on the cluster, {type(error).__name__}: {error}"])
