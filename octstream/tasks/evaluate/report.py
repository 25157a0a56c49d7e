"""One HTML file with the tables and the images, which needs nothing beside it."""

import base64
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import imagecodecs
import jinja2
import numpy as np

from octstream import __version__
from octstream.measure.display import Stretch
from octstream.tasks.evaluate.scoring import MEASURES, Scored, Trial
from octstream.tasks.evaluate.tables import FEWEST_CASES, HEADINGS, SHARES, Tables, best, number

# Lossless pictures are large, and a browser must still open the file.
PICTURE_BYTES = 200 * 2**20


def illustrate(scored: Scored, room: int) -> dict[str, Any]:
    """What the report shows of a case, on one grey scale. Without `room`, in bytes, it shows the figures alone."""
    images = scored.images | ({} if scored.reference is None else {"reference": scored.reference})
    first = next(iter(images.values()))
    eight_bit = any(image.dtype == np.uint8 for image in images.values())
    stretch = Stretch(0, 255) if eight_bit else Stretch.of(first)

    def png(image: np.ndarray) -> str:
        encoded = imagecodecs.png_encode(stretch.greys(image), level=1)
        return base64.b64encode(encoded).decode()

    panels = [
        {"name": name, "scores": scored.scores.get(name, {}), "png": png(image) if room > 0 else ""}
        for name, image in images.items()
    ]
    return {
        "name": scored.case,
        "panels": panels,
        "best": {measure: best(scored.scores, measure) for measure in MEASURES},
        "bytes": sum(len(panel["png"]) for panel in panels),
        "height": first.shape[0],
        "width": first.shape[1],
        "regions": scored.regions,
        "automatic": scored.automatic,
        "cautions": scored.cautions,
    }


def write_report(path: Path, cases: Sequence[dict[str, Any]], tables: Tables, trial: Trial) -> None:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).stream(
        cases=cases,
        tables=tables,
        trial=trial,
        headings=HEADINGS,
        shares=SHARES,
        number=number,
        fewest=FEWEST_CASES,
        version=__version__,
    )
    page.dump(str(path), encoding="utf-8")
