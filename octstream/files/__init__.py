"""Users' file formats, in and out."""

from octstream.files.bscans import Scan, SeveralVolumes
from octstream.files.opening import SUFFIXES, open_scan

__all__ = ["SUFFIXES", "Scan", "SeveralVolumes", "open_scan"]
