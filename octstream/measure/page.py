"""One eye's measurements as a printable HTML page, which needs no other file."""

import base64
import math
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import imagecodecs
import jinja2
import numpy as np

from octstream import __version__
from octstream.measure.display import Stretch, bscan_greys
from octstream.measure.grid import QUADRANTS, RADII_UM, SECTORS, from_temporal
from octstream.measure.maps import PALETTE
from octstream.measure.measurements import MEASURED
from octstream.measure.slabs import Slab
from octstream.measure.volume import Volume
from octstream.model.verdicts import CONFIDENT, VERDICTS, explained
from octstream.prepare.bscan import decode

NAMES = {
    "retina": "Retina", "gcc": "Ganglion cell complex", "nfl": "Nerve fibre layer",
    "gcl_ipl": "Ganglion cell and inner plexiform", "inl": "Inner nuclear layer", "opl": "Outer plexiform layer",
    "onl_is": "Outer nuclear and inner segments", "os": "Outer segments", "rpe": "Pigment epithelium",
}  # fmt: skip
FLUID_COLOURS = {"In the retina": (0, 170, 255), "Under the retina": (255, 200, 0), "Under the RPE": (255, 90, 200)}
_SCALES_UM = {"retina": (150, 500), "gcc": (0, 180)}  # the same for all but a swollen eye, so that pages compare
_DOUBTFUL, _ABSENT = (185, 185, 185), (240, 240, 240)
_MOST_SIDE = 1024


def page(volume: Volume, row: Mapping[str, Any]) -> str:
    """`row` is what `measured` gave for this volume."""
    raster = volume.acquisition.pattern == "raster" and volume.shape[0] > 1
    centred = not math.isnan(row["fovea_slice"])
    wanted = row["fovea_slice"] if centred else volume.shape[0] // 2
    shown = min(volume.done, key=lambda index: abs(index - wanted), default=None)
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        row=row,
        volume=volume,
        title=VERDICTS.get(row["verdict"], "No verdict"),
        reasons=explained(volume.about.get("flagged") or {}),
        maps=_maps(volume) if raster else [],
        field=_field(volume, row),
        bscan=None if shown is None else _bscan(volume, shown),
        ring=_ring(volume) if volume.acquisition.pattern == "circle" and volume.spacing_um[1] else None,
        centred=centred,
        layers={layer: NAMES[layer] for layer in MEASURED},
        sectors=SECTORS,
        quadrants=QUADRANTS,
        radii=RADII_UM,
        fluids=FLUID_COLOURS,
        palette=_png(PALETTE[None]),
        number=lambda value, digits=0: "–" if math.isnan(value) else f"{value:.{digits}f}",
        version=__version__,
    )


def _png(pixels: np.ndarray) -> str:
    down, across = (math.ceil(side / _MOST_SIDE) for side in pixels.shape[:2])
    encoded = imagecodecs.png_encode(np.ascontiguousarray(pixels[::down, ::across]))
    return f"data:image/png;base64,{base64.b64encode(encoded).decode()}"


def _maps(volume: Volume) -> list[dict[str, Any]]:
    maps: list[dict[str, Any]] = []
    for layer, scale in _SCALES_UM.items():
        values, sure = volume.thickness[layer], np.isfinite(volume.confident_thickness[layer])
        stretch = Stretch.of(values)
        if volume.spacing_um[1]:
            stretch = Stretch(scale[0], max(scale[1], math.ceil(stretch.high / 50) * 50))
        pixels = PALETTE[stretch.greys(values)]
        pixels[~sure] = _DOUBTFUL
        pixels[np.isnan(values)] = _ABSENT
        maps.append({"title": NAMES[layer], "layer": layer, "png": _png(pixels), "stretch": stretch})
    vessels = volume.en_face(Slab.parse("is_os:bruch"))
    levels = np.ma.median(np.ma.masked_invalid(vessels), axis=1, keepdims=True).filled(1)
    vessels = vessels / levels if (levels > 0).all() else vessels - levels  # slices differ in brightness
    greys = np.where(np.isnan(vessels), np.uint8(_ABSENT[0]), Stretch.of(vessels).greys(vessels))
    return [*maps, {"title": "Outer retina, en face", "layer": None, "png": _png(greys)}]


def _field(volume: Volume, row: Mapping[str, Any]) -> dict[str, Any]:
    """How a map lies on the fundus picture: an SVG matrix from its pixels to µm from the fovea, and the box to show."""
    (count, _, width), (between, _, ascan) = volume.shape, volume.spacing_um
    steps = (between, ascan) if between and ascan else (2 * RADII_UM[-1] / count, 2 * RADII_UM[-1] / width)
    slices, ascans = np.array(volume.acquisition.headings) * np.array(steps)[:, None]
    fovea = np.array([row["fovea_slice"], row["fovea_ascan"]]) + 0.5
    origin = -np.where(np.isnan(fovea), (count / 2, width / 2), fovea) @ (slices, ascans)
    gridded = bool(between and ascan and np.isfinite(fovea).all())
    corners = np.array(
        [origin, origin + count * slices + width * ascans, *np.outer((-1, 1), [RADII_UM[-1]] * 2) * gridded]
    )
    side = np.ptp(corners, axis=0).max() * 1.02
    corner = (corners.min(axis=0) + corners.max(axis=0) - side) / 2
    return {"matrix": [*ascans, *slices, *origin], "box": [*corner, side, side], "gridded": gridded}


def _bscan(volume: Volume, index: int) -> dict[str, Any]:
    image, rows = volume.plane("enhanced", index), volume.plane("boundaries", index)
    greys = bscan_greys(image, volume.acquisition.range, log=decode(image, volume.acquisition).encoding.linear)
    pixels = np.repeat(greys[..., None], 3, axis=2)
    if "fluid" in volume.outputs:
        fluid = volume.plane("fluid", index)
        for kind, colour in enumerate(FLUID_COLOURS.values(), 1):
            pixels[fluid == kind] = pixels[fluid == kind] * 0.55 + np.multiply(colour, 0.45)
    sure = (
        volume.plane("confidence", index) >= CONFIDENT if "confidence" in volume.outputs else np.zeros(rows.shape, bool)
    )
    top, bottom = 0, len(image)
    if np.isfinite(rows).any():  # the retina, with some of the vitreous and the choroid
        margin = max(np.nanmax(rows) - np.nanmin(rows), len(image) / 4) / 2
        top, bottom = int(max(np.nanmin(rows) - margin, 0)), int(min(np.nanmax(rows) + margin, len(image)))
        top, bottom = (top, bottom) if top < bottom else (0, len(image))
    return {
        "index": index,
        "png": _png(pixels[top:bottom]),
        "top": top,
        "height": bottom - top,
        "sure": _path(np.where(sure, rows, np.nan)),
        "doubtful": _path(np.where(sure, np.nan, rows)),
    }


def _ring(volume: Volume) -> dict[str, Any] | None:
    """The nerve fibre layer round a circle, with thickness upward."""
    if (values := from_temporal(volume.confident_thickness["nfl"], volume.acquisition)) is None:
        return None
    with np.errstate(invalid="ignore"):
        mean = np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)
    return {"path": _path(-mean[None]), "most": int(max(250, np.nan_to_num(mean).max() + 10))}


def _path(curves: np.ndarray) -> str:
    """SVG path data, with a break at each NaN."""
    step, parts = math.ceil(curves.shape[1] / _MOST_SIDE), []
    for curve in curves[:, ::step].tolist():
        for n, (before, row) in enumerate(zip([math.nan, *curve], curve, strict=False)):
            if not math.isnan(row):
                parts.append(f"{'M' if math.isnan(before) else 'L'}{n * step + 0.5} {row:.1f}")
    return "".join(parts)
