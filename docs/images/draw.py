"""Draw the README's picture from the phantom: `python docs/images/draw.py`."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import octstream
from octstream.simulate.phantom import Phantom

scan = Phantom(slices=5, seed=301, depth_um=3.2, slice_um=25, drusen=3, fluid=1, foci=5).volume()
result = octstream.enhance(scan)
rows = np.s_[68:278]
picture = Image.fromarray(np.vstack([scan[2, rows], result.enhanced[2, rows]]))
picture = picture.point(lambda level: max(level - 55, 0) * 1.4)
draw = ImageDraw.Draw(picture)
for top, text in ((0, "as acquired"), (210, "octstream")):
    draw.text((10, top + 6), text, fill=255, font_size=16, stroke_width=2, stroke_fill=0)
picture.save(Path(__file__).with_name("phantom.png"), optimize=True)
