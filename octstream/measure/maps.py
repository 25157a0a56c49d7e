"""Pictures of a volume from the front: en face, and of thickness."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from octstream.measure.display import Stretch

# Lightness rises all the way, so the order survives in grey and for colour-blind readers.
COLOURS = np.array([(40, 20, 110), (35, 95, 165), (25, 160, 150), (130, 205, 80), (255, 240, 110)])
PALETTE = np.stack([np.interp(range(256), np.linspace(0, 255, len(COLOURS)), c) for c in COLOURS.T], 1).astype(np.uint8)
MAX_ROWS, LEGEND_ROWS, LEGEND_COLUMNS = 4096, 40, 280


def en_face_picture(means: np.ndarray, spacing_um: Sequence[float | None]) -> Image.Image:
    return _in_proportion(Stretch.of(means).greys(means), spacing_um)


def thickness_picture(values: np.ndarray, spacing_um: Sequence[float | None], layer: str) -> Image.Image:
    """In colour above a scale, and black where the layer was not found."""
    stretch = Stretch.of(values)
    low, high = stretch.low, stretch.high
    view = _in_proportion(PALETTE[stretch.greys(values)] * np.isfinite(values)[..., None], spacing_um)
    width = max(view.width, LEGEND_COLUMNS)
    picture = Image.new("RGB", (width, view.height + LEGEND_ROWS))
    picture.paste(view, ((width - view.width) // 2, 0))
    picture.paste(Image.fromarray(PALETTE[None]).resize((width - 16, 10)), (8, view.height + 8))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(13)
    title = f"{layer}, {'micrometres' if spacing_um[1] else 'pixels'}"
    for x, text, anchor in ((8, f"{low:.1f}", "la"), (width // 2, title, "ma"), (width - 8, f"{high:.1f}", "ra")):
        draw.text((x, view.height + 21), text, "white", font, anchor)
    return picture


def _in_proportion(pixels: np.ndarray, spacing_um: Sequence[float | None]) -> Image.Image:
    picture, (between, _, ascan) = Image.fromarray(pixels), spacing_um
    if not (between and ascan):
        return picture
    rows = min(max(round(picture.height * between / ascan), 1), MAX_ROWS)
    return picture.resize((picture.width, rows), Image.Resampling.NEAREST)
