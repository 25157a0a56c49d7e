"""What the user says of a scan, laid over what its file says."""

from dataclasses import dataclass, fields

from octstream.files import Scan, open_scan
from octstream.files.bscans import as_declared, overlaid
from octstream.files.opening import ScanSource
from octstream.model.errors import InputError
from octstream.model.scan import MAX_REPEATS, Acquisition, Frames, axis_names
from octstream.pipeline.stack import Stack


@dataclass(frozen=True)
class Reading:
    """None leaves a matter to the file."""

    axes: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    offset: int = 0
    series: int | None = None
    repeats: int = 1
    upsample: int | None = None
    spacing_um: tuple[float | None, ...] | None = None
    scale: str | None = None
    range: tuple[float, ...] | None = None
    pattern: str | None = None
    eye: str | None = None
    bidirectional: bool | None = None
    directions: str | None = None

    def __post_init__(self) -> None:
        """A bad setting fails before a file is open."""
        self.over(Acquisition())
        if self.axes is not None:
            axis_names(self.axes)
        if not 1 <= self.repeats <= MAX_REPEATS:
            raise InputError(f"repeats must be from 1 to {MAX_REPEATS:,}, not {self.repeats}")

    def over(self, acquisition: Acquisition) -> Acquisition:
        return overlaid(acquisition, **{each.name: getattr(self, each.name) for each in fields(Acquisition)})

    def open(self, source: ScanSource) -> Scan:
        scan = open_scan(
            source, axes=self.axes, shape=self.shape, dtype=self.dtype, offset=self.offset, series=self.series
        )
        return as_declared(scan, self.over(scan.acquisition))

    def frames(self, scan: Scan) -> tuple[Frames, int]:
        """The scan's frames by index and repeat, and its count of slices, missing ones included."""
        scan.check_grouping(self.repeats)
        if scan.stored is not None and self.repeats == 1:
            return scan.stored, len(scan)
        return Stack(scan, self.repeats), len(scan) // self.repeats
