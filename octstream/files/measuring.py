"""Measure a store, or a result that is still in memory."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octstream.files.bscans import is_store, overlaid
from octstream.measure.measurements import measured
from octstream.measure.slabs import Slab
from octstream.measure.volume import Volume
from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS, Outputs
from octstream.store.layout import ENHANCED
from octstream.store.reader import StoredVolume

if TYPE_CHECKING:
    from octstream.pipeline.offline import Result


def opened(path: str | os.PathLike[str]) -> StoredVolume:
    if (path := Path(path)).exists() and not is_store(path):
        raise InputError(f"{path} is not an octstream store. Make one with `octstream enhance {path} NAME.ome.zarr`")
    return StoredVolume(path)


def as_volume(scan: "str | os.PathLike[str] | StoredVolume | Result", **declared: Any) -> Volume:
    """`declared` are fields of `Acquisition`, which are laid over what the scan says."""
    if isinstance(scan, str | os.PathLike | StoredVolume):
        store = scan if isinstance(scan, StoredVolume) else opened(scan)
        return Volume(
            overlaid(store.acquisition, **declared),
            (len(store), store.frame_shape[0], store.frame_shape[1] * store.acquisition.upsample),
            np.flatnonzero(store.state == ENHANCED).tolist(),
            list(store.outputs),
            lambda name, index: store.plane(OUTPUTS[name].node, index),
            store.notes,
            {**store.attributes, "scan": store.path.as_posix()},
        )
    if not (isinstance(scan, Outputs) and hasattr(scan, "report")):
        raise InputError(f"expected a store's path or what `octstream.enhance` returned, not {type(scan).__name__}")
    arrays, (count, depth, width) = scan.arrays(), scan.enhanced.shape
    return Volume(
        overlaid(scan.acquisition, **declared),
        (count, depth, width),
        range(count),
        list(arrays),
        lambda name, index: arrays[name][index],
        scan.notes.__getitem__,
        asdict(scan.report),
    )


def measure(
    scan: "str | os.PathLike[str] | StoredVolume | Result",
    *,
    fovea: Sequence[float] | None = None,
    eye: str | None = None,
    spacing_um: Sequence[float | None] | None = None,
    pattern: str | None = None,
    directions: str | None = None,
) -> dict[str, Any]:
    """Measure one eye: the ETDRS grid and the fluid of a raster, or the nerve fibre layer of a circle.

    Parameters
    ----------
    scan : str, path, StoredVolume or Result
        A store, or what `octstream.enhance` returned.
    fovea : (slice, A-scan), optional
        The grid's centre, in the enhanced volume. By default it is found.
    eye, spacing_um, pattern, directions : optional
        As for `octstream.enhance`, in place of what the scan says.

    Returns
    -------
    dict
        The same keys for every scan, such as `verdict`, `retina_c_um`, `gcc_n1_um`, `fluid_1_mm3` and `rnfl_g_um`.
        A figure that the scan cannot support is NaN, and `causes` lists why.

    Raises
    ------
    InputError
        If the store cannot be read, or a keyword cannot be used.

    Examples
    --------
    >>> row = octstream.measure("scans/eye-17.ome.zarr", eye="OD")  # doctest: +SKIP
    >>> row["retina_c_um"], row["causes"]  # doctest: +SKIP
    (268.4, [])
    """
    return measured(as_volume(scan, eye=eye, spacing_um=spacing_um, pattern=pattern, directions=directions), fovea)


def en_face(
    scan: "str | os.PathLike[str] | StoredVolume | Result",
    layer: str | None = None,
    *,
    projection: str = "mean",
    spacing_um: Sequence[float | None] | None = None,
) -> np.ndarray:
    """A slab of the enhanced volume, seen from the front.

    Parameters
    ----------
    scan : str, path, StoredVolume or Result
        A store, or what `octstream.enhance` returned.
    layer : str, optional
        A layer, such as "rpe", "gcc" or "retina", or two boundaries, as "ilm:ipl_inl". Each boundary may have an offset
        toward the choroid, in µm or in pixels: "bruch+10:bruch+40", "is_os-2px:bruch". By default, the whole depth.
    projection : {"mean", "max", "min"}
        What is taken of the slab's pixels in each A-scan.
    spacing_um : (slice, depth, A-scan), optional
        In place of what the scan says.

    Returns
    -------
    (slice, A-scan) float32 array
        On the scan's own scale, and NaN where the slab was not found.

    Raises
    ------
    InputError
        If the store cannot be read or the layer is not known, or for an offset in µm with no spacing.

    Examples
    --------
    >>> vessels = octstream.en_face("scans/eye-17.ome.zarr", "is_os:bruch")  # doctest: +SKIP
    """
    return as_volume(scan, spacing_um=spacing_um).en_face(None if layer is None else Slab.parse(layer), projection)
