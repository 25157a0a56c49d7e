"""Turn a store into files for other programs."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files.boundaries import COLUMNS, write_table
from octstream.files.bscans import is_store, listed, overlaid
from octstream.files.header import VolumeHeader
from octstream.files.outputs import whole
from octstream.files.writing import VOLUME_SUFFIXES, suffix_among, write_volume
from octstream.files.zarrs import source_identity
from octstream.measure import maps
from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS
from octstream.model.scan import check_choice
from octstream.store.layout import ABSENT, ENHANCED
from octstream.store.reader import StoredVolume

ARRAYS, PICTURES = (".tif", ".tiff", ".npy"), (".png",)
# What can be exported, and as which files. The first that allows a name is the default for it.
CONTENTS = {
    **{
        name: (".csv",) if each.curves else ARRAYS if each.legend else VOLUME_SUFFIXES for name, each in OUTPUTS.items()
    },
    "raw": VOLUME_SUFFIXES,
    "enface": (*PICTURES, *ARRAYS),
    "thickness": (".csv", *PICTURES, *ARRAYS),
}
MADE_FROM = {"raw": "enhanced", "enface": "enhanced", "thickness": "boundaries"}  # the output that each is like

Progress = Callable[[range], Iterable[int]]


def derivation(recipe: Mapping[str, Any]) -> str:
    profile = Path(str(recipe["profile"])).name
    return f"Enhanced by octstream {recipe['version']} ({recipe['method']}, profile {profile})"


def export(
    store: str | os.PathLike[str],
    output: str | os.PathLike[str],
    what: str | None = None,
    *,
    layer: str = "retina",
    spacing_um: Sequence[float | None] | None = None,
    overwrite: bool = False,
    progress: Progress = iter,
) -> list[str]:
    """Write one of CONTENTS, in the format that the name of `output` asks for, and return any cautions."""
    store, output = Path(store), Path(output)
    if what is None:
        suffix = suffix_among(output, (*VOLUME_SUFFIXES, ".csv", *PICTURES))
        what = next(content for content, suffixes in CONTENTS.items() if suffix in suffixes)
    check_choice("what", what, tuple(CONTENTS))
    check_choice("layer", layer, tuple(maps.SPANS))
    suffix = suffix_among(output, CONTENTS[what])
    if store.exists() and not is_store(store):
        raise InputError(f"{store} is not an octstream store. Make one with `octstream enhance {store} NAME.ome.zarr`")
    volume = StoredVolume(store)
    if volume.attributes["state"] == "open" and what != "raw":
        raise InputError(f"{store} is not finished. Wait for the daemon, or run `octstream enhance` on its raw frames")

    if (source := volume.outputs.get(MADE_FROM.get(what, what))) is None:
        raise InputError(
            f"{store} is older than the output {what}. Run `octstream enhance` on it to get a store with it"
        )
    node = "raw/0" if what == "raw" else source.node
    acquisition = overlaid(volume.acquisition, spacing_um=spacing_um)
    array = volume.array(node)
    held = volume.state != ABSENT if what == "raw" else volume.state == ENHANCED
    blank = np.full(array.shape[1:], source.blank, array.dtype)
    planes = (volume.plane(node, index) if held[index] else blank for index in progress(range(len(volume))))
    cautions = [] if held.all() else [f"missing slices are left blank: {listed(np.flatnonzero(~held).tolist())}"]
    spacing = replace(acquisition, upsample=1).output_spacing_um if what == "raw" else acquisition.output_spacing_um
    made = "Frames as received by octstream" if what == "raw" else derivation(volume.attributes)
    shape = (len(volume), *blank.shape)
    layout = VolumeHeader(shape, blank.dtype, spacing, source_identity(volume), "; ".join([made, *cautions]))

    with whole(output, [store], overwrite=overwrite) as path:
        if what in OUTPUTS and source.curves:
            write_table(path, COLUMNS, planes)
        elif suffix == ".csv":
            rows = (np.stack([maps.thickness(plane, name, spacing[1]) for name in maps.SPANS]) for plane in planes)
            write_table(path, [f"{name}_{'um' if spacing[1] else 'px'}" for name in maps.SPANS], rows)
        elif what == "thickness":
            _write_map(path, np.stack([maps.thickness(plane, layer, spacing[1]) for plane in planes]), layout, layer)
        elif what == "enface":
            means = np.stack([plane.mean(axis=0, dtype=np.float32) for plane in planes])
            _write_map(path, np.where(held[:, None], means, np.nan), layout, None)
        else:
            write_volume(path, planes, layout)
    return cautions


def _write_map(path: Path, values: np.ndarray, volume: VolumeHeader, layer: str | None) -> None:
    between, depth, ascan = spacing = volume.spacing_um
    if path.suffix.lower() in PICTURES:
        picture = maps.thickness_picture(values, spacing, layer) if layer else maps.en_face_picture(values, spacing)
        picture.save(path)
    elif path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, values)
    else:
        meaning = f"Thickness of {layer} in {'micrometres' if depth else 'pixels'}" if layer else "Mean of each A-scan"
        write_volume(
            path, [values], VolumeHeader((1, *values.shape), values.dtype, (None, between, ascan), {}, meaning)
        )
