"""What the user says of a scan, laid over what its file says."""

from dataclasses import dataclass, fields

from octstream.files import Scan, open_scan
from octstream.files.bscans import overlaid
from octstream.files.opening import ScanSource
from octstream.model.errors import InputError
from octstream.model.scan import Acquisition, Frames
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

    def over(self, acquisition: Acquisition) -> Acquisition:
        return overlaid(acquisition, **{each.name: getattr(self, each.name) for each in fields(Acquisition)})

    def open(self, source: ScanSource) -> Scan:
        self.over(Acquisition())  # a bad setting fails before a file is open
        scan = open_scan(
            source, axes=self.axes, shape=self.shape, dtype=self.dtype, offset=self.offset, series=self.series
        )
        scan.acquisition = self.over(scan.acquisition)
        return scan

    def frames(self, scan: Scan) -> tuple[Frames, int]:
        """The scan's frames by index and repeat, and its count of slices, missing ones included."""
        if scan.stored is None:
            return Stack(scan, self.repeats), len(scan) // self.repeats
        if self.repeats == 1:
            return scan.stored, len(scan)
        if scan.stored.repeated() or len(scan.stored.held()) < len(scan):
            raise InputError(f"{scan.path} has gaps or repeats of its own, so --repeats cannot group its slices")
        return Stack(scan, self.repeats), len(scan) // self.repeats
