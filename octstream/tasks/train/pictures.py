"""Pictures to judge training by: the boundaries on a B-scan, and each region's atoms."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from octstream.denoise.settings import Learned
from octstream.measure.display import Stretch
from octstream.model.scan import BOUNDARIES, REGIONS
from octstream.pipeline.profile import Profile, region_shapes

COLOURS = ("#ff5050", "#ffa030", "#f0f040", "#40e060", "#30e0e0", "#6090ff", "#e070ff", "#ff90b0")
_LINE = 18  # rows for a line of text
_TICK = 100  # pixels between the marks on the rulers
_ZOOM, _GAP, _SHEET_COLUMNS = 4, 3, 1200


def overlay(image: np.ndarray, boundaries: np.ndarray) -> Image.Image:
    """A pixel for each of the B-scan's, from the top left corner, so that a viewer's coordinates are the table's."""
    depth, width = image.shape
    greys = Stretch.of(image, (0.02, 99.98)).greys(image)  # the outer bands must not saturate
    picture = Image.new("RGB", (max(width + 40, 520), depth + 2 * _LINE + 6))
    picture.paste(Image.fromarray(greys))
    draw, font, left = ImageDraw.Draw(picture), ImageFont.load_default(13), 4.0
    for name, colour, rows in zip(BOUNDARIES, COLOURS, boundaries, strict=True):
        (known,) = np.nonzero(np.isfinite(rows))
        for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(known) else []:
            points = [(int(x), min(round(float(rows[x])), depth - 1)) for x in run]
            draw.line([*points, points[-1]], colour)
        draw.text((left, depth + _LINE + 4), name, colour, font)
        left += font.getlength(name) + 16
    for x in range(0, width, _TICK):
        draw.line([(x, depth), (x, depth + 8)], "white")
        draw.text((x + 3, depth + 2), str(x), "white", font)
    for z in range(0, depth, _TICK):
        draw.line([(width, z), (width + 8, z)], "white")
        draw.text((width + 3, z + 1), str(z), "white", font)
    return picture


def atoms_picture(profile: Profile, factor: int) -> Image.Image:
    """Each atom on its own grey scale, with zero as middle grey."""
    settings, blocks = profile.settings.factors[factor], []
    for region, word in enumerate(REGIONS):
        if isinstance(settings, Learned):
            arrays = profile.section(factor)
            blocks += [(f"{word}: {name}", _tiled(arrays[name][region])) for name in ("atoms", "drawn")]
            continue
        for name in region_shapes(factor, settings, region):
            if not name.endswith(".mapping"):
                atoms = profile.arrays[name]
                blocks.append((name, _tiled(atoms.reshape(len(atoms), settings.coding.patch[0], -1))))
    picture = Image.new("L", (_SHEET_COLUMNS, sum(_LINE + tiles.height for _, tiles in blocks)), "white")
    draw, font, top = ImageDraw.Draw(picture), ImageFont.load_default(13), 0
    for name, tiles in blocks:
        draw.text((_GAP, top + 1), name, "black", font)
        picture.paste(tiles, (0, top + _LINE))
        top += _LINE + tiles.height
    return picture


def _tiled(atoms: np.ndarray) -> Image.Image:
    height, width = (side * _ZOOM + _GAP for side in atoms.shape[1:])
    across = (_SHEET_COLUMNS - _GAP) // width
    tiles = Image.new("L", (_SHEET_COLUMNS, -(-len(atoms) // across) * height), "white")
    for n, atom in enumerate(atoms):
        reach = float(abs(atom).max()) or 1.0
        pixels = Stretch(-reach, reach).greys(atom).repeat(_ZOOM, 0).repeat(_ZOOM, 1)
        tiles.paste(Image.fromarray(pixels), (_GAP + n % across * width, n // across * height))
    return tiles
