"""Turn a store into files for other programs."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files.boundaries import COLUMNS, write_table
from octstream.files.bscans import listed
from octstream.files.header import VolumeHeader
from octstream.files.measuring import as_volume, opened
from octstream.files.outputs import whole
from octstream.files.writing import NIFTI_SUFFIXES, VOLUME_SUFFIXES, suffix_among, write_volume
from octstream.files.zarrs import source_identity
from octstream.measure import maps
from octstream.measure.slabs import PROJECTIONS, SPANS, Slab, thicknesses, uncrossed
from octstream.measure.volume import Volume
from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS
from octstream.model.scan import BOUNDARIES, check_choice
from octstream.model.verdicts import CONFIDENT
from octstream.store.layout import ABSENT, ENHANCED

ARRAYS, PICTURES = (".tif", ".tiff", ".npy"), (".png",)
# What can be exported, and as which files. The first that allows a name is the default for it.
CONTENTS = {
    **{
        name: (".csv", ".npy") if each.curves else (*ARRAYS, *NIFTI_SUFFIXES) if each.legend else VOLUME_SUFFIXES
        for name, each in OUTPUTS.items()
    },
    "raw": VOLUME_SUFFIXES,
    "enface": (*PICTURES, *ARRAYS),
    "thickness": (".csv", *PICTURES, *ARRAYS),
}
MADE_FROM = {"raw": "enhanced", "enface": "enhanced", "thickness": "boundaries"}  # the output that each is like

Progress = Callable[[Sequence[int]], Iterable[int]]


def derivation(recipe: Mapping[str, Any]) -> str:
    profile = Path(str(recipe["profile"])).name
    return f"Enhanced by octstream {recipe['version']} ({recipe['method']}, profile {profile})"


def export(
    store: str | os.PathLike[str],
    output: str | os.PathLike[str],
    what: str | None = None,
    *,
    layer: str | None = None,
    projection: str | None = None,
    spacing_um: Sequence[float | None] | None = None,
    overwrite: bool = False,
    progress: Progress = iter,
) -> list[str]:
    """Write one of CONTENTS, in the format that the name of `output` asks for, and return any cautions."""
    store, output = Path(store), Path(output)
    what, suffix = _content(output, what, layer, projection)
    slab, stored = None if layer is None else Slab.parse(layer), opened(store)
    if stored.attributes["state"] == "open" and what != "raw":
        raise InputError(f"{store} is not finished. Wait for the daemon, or run `octstream enhance` on its raw frames")
    if (source := stored.outputs.get(MADE_FROM.get(what, what))) is None:
        raise InputError(
            f"{store} is older than the output {what}. Run `octstream enhance` on it to get a store with it"
        )

    volume, node = as_volume(stored, spacing_um=spacing_um), "raw/0" if what == "raw" else source.node
    size = stored.frame_shape if what == "raw" else volume.shape[1:]
    held = stored.state != ABSENT if what == "raw" else stored.state == ENHANCED
    blank = np.full(source.shape(*size), source.blank, source.dtype_for(stored.dtype))
    planes = (stored.plane(node, index) if held[index] else blank for index in progress(range(len(stored))))
    cautions = [] if held.all() else [f"missing slices are left blank: {listed(np.flatnonzero(~held).tolist())}"]
    (between, depth, ascan), false_spacing = volume.believed
    if what == "thickness" or suffix not in (".csv", ".npy") or (slab and slab.needs_spacing):
        cautions += filter(None, [false_spacing])
    elif spacing_um:
        cautions.append(f"the spacing that was given has no effect on {what} in a {suffix} file")
    if what == "thickness":
        cautions += _doubts(volume, slab)
    made = "Frames as received by octstream" if what == "raw" else derivation(stored.attributes)
    legend = [", ".join(f"{value} {name}" for value, name in enumerate(source.legend))] * bool(source.legend)
    spacing = between, depth, ascan and ascan * (volume.acquisition.upsample if what == "raw" else 1)
    shape = (len(stored), *blank.shape)
    story, places = "; ".join([made, *legend, *cautions]), stored.meta.get("locations")
    layout = VolumeHeader(
        shape, blank.dtype, spacing, source_identity(stored), story, volume.acquisition, places, bool(source.legend)
    )

    with whole(output, [store], overwrite=overwrite) as path:
        if what == "enface":
            picture = volume.en_face(slab, projection or "mean", progress)
            meaning = f"{(projection or 'mean').capitalize()} of {slab.name if slab else 'each A-scan'}"
            _write_map(path, picture, layout, meaning, None)
        elif what == "thickness" and suffix != ".csv":
            slab = slab or Slab.parse("retina")
            meaning = f"Thickness of {slab.name} in {'micrometres' if depth else 'pixels'}"
            _write_map(path, slab.thickness(volume.boundaries, depth), layout, meaning, slab.name)
        elif what == "thickness":
            rows = ([slab.thickness(each, depth)] if slab else [*thicknesses(each, depth).values()] for each in planes)
            columns = [f"{name}_{'um' if depth else 'px'}" for name in ([slab.name] if slab else SPANS)]
            write_table(path, columns, map(np.stack, rows))
        elif suffix == ".csv":
            write_table(path, COLUMNS if what == "boundaries" else [f"{name}_{what}" for name in BOUNDARIES], planes)
        else:
            write_volume(path, planes, layout)
    return cautions


def _content(output: Path, what: str | None, layer: str | None, projection: str | None) -> tuple[str, str]:
    """What is exported, and the suffix. Refuses an option that would have no effect."""
    if what is None:
        suffix = suffix_among(output, (*VOLUME_SUFFIXES, ".csv", *PICTURES))
        what = next(content for content, suffixes in CONTENTS.items() if suffix in suffixes)
    check_choice("what", what, tuple(CONTENTS))
    if layer is not None and what not in ("enface", "thickness"):
        raise InputError(f"--layer is for --what enface or --what thickness, and this would export {what}")
    if projection is not None:
        check_choice("projection", projection, PROJECTIONS)
        if what != "enface":
            raise InputError(f"--projection is for --what enface, and this would export {what}")
    return what, suffix_among(output, CONTENTS[what])


def _doubts(volume: Volume, slab: Slab | None) -> list[str]:
    """Of the boundaries that a thickness is made from."""
    used = [slab.top.boundary, slab.bottom.boundary] if slab else slice(None)
    drawn, cautions = np.isfinite(volume.boundaries[used]), []
    if (crossed := drawn & np.isnan(uncrossed(volume.boundaries)[0][used])).any():
        slices = listed(np.flatnonzero(crossed.any(axis=(0, 2))).tolist())
        cautions.append(f"no thickness is given where boundaries cross, in slices {slices}")
    if (share := (volume.curves("confidence")[used] < CONFIDENT)[drawn].sum() / max(drawn.sum(), 1)) >= 0.01:
        cautions.append(f"{share:.0%} of the boundaries are doubtful: --what confidence shows where")
    return cautions


def _write_map(path: Path, values: np.ndarray, volume: VolumeHeader, meaning: str, layer: str | None) -> None:
    """`layer` is that of a thickness map."""
    between, _, ascan = spacing = volume.spacing_um
    if path.suffix.lower() in PICTURES:
        picture = maps.thickness_picture(values, spacing, layer) if layer else maps.en_face_picture(values, spacing)
        picture.save(path)
    elif path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, values)
    else:
        write_volume(
            path, [values], VolumeHeader((1, *values.shape), values.dtype, (None, between, ascan), {}, meaning)
        )
