"""Heidelberg's XML export: a picture for each B-scan, and an XML file that gives their order, places and scale."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote
from xml.etree.ElementTree import Element, parse

import numpy as np

from octstream.files import folders
from octstream.files.bscans import Scan, beside, choose, cut_short, identified, spaced
from octstream.files.geometry import Course, of_lines
from octstream.files.heidelberg import GRAIN_MM
from octstream.model.errors import InputError

MAX_BYTES = 256 * 2**20  # with ten layers' lines, a B-scan takes about 100 kB
CONTEXT = "OphthalmicAcquisitionContext"


def parts(path: Path) -> list[Path]:
    """Every picture that it names, those of the fundus too."""
    return [_picture(path, image) for image in _root(path).iterfind(".//Image[ImageData]")]


def read(path: Path, series: int | None) -> Scan:
    return read_all([path], series)


def read_all(paths: Sequence[Path], series: int | None) -> Scan:
    """One series of these XML files."""
    volumes = [
        (path, patient, each, images)
        for path in paths
        for patient in _root(path).iter("Patient")
        for each in patient.iterfind("Study/Series")
        if (images := [image for image in each.iterfind("Image") if _text(image, "ImageType/Type") == "OCT"])
    ]
    place = paths[0] if len(paths) == 1 else paths[0].parent
    path, patient, own, images = choose(place, volumes, series, lambda v: f"{len(v[3])} slices in {v[0].name}")
    members = [_picture(path, image) for image in images]
    if lost := [member.name for member in members if not member.is_file()]:
        raise cut_short(path, f"{len(lost)} of its {len(members)} B-scans are not beside it, such as {lost[0]}")
    scan = replace(folders.read(members), path=path, parts=[path])
    scan.acquisition = spaced(None, *(1000 * _number(images[0], f"{CONTEXT}/Scale{axis}") for axis in "YX"))
    number, surname, name = (_text(patient, tag) for tag in ("PatientID", "LastName", "FirstNames"))
    scan.identity = identified(number, surname, name, _text(own, "Laterality") or _text(images[0], "Laterality"))

    circles = [image.find(f"{CONTEXT}/Center") is not None or "circ" in _text(own, "Type").lower() for image in images]
    ends = [[_number(i, f"{CONTEXT}/{end}/Coord/{axis}") for end in ("Start", "End") for axis in "XY"] for i in images]
    course = Course("circle" if all(circles) else "radial") if any(circles) else of_lines(np.array(ends), GRAIN_MM)
    course.apply(scan, course.step and 1000 * course.step)
    return scan


def _root(path: Path) -> Element:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the {MAX_BYTES >> 20} MiB that an XML export may have")
    return parse(path).getroot()


def _text(element: Element, where: str) -> str:
    return element.findtext(where, "").strip()


def _number(element: Element, where: str) -> float:
    return float(_text(element, where).replace(",", ".") or "nan")


def _picture(path: Path, image: Element) -> Path:
    """The URL is that of the machine that exported it."""
    return beside(path, PureWindowsPath(unquote(_text(image, "ImageData/ExamURL"))).name)
