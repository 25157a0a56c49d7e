"""Lengths, as OME-TIFF, OME-Zarr and ImageJ spell them."""

MICRONS = {
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00B5m", "um"), 1.0),
    **dict.fromkeys(("micron", "microns", "micrometer"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
}
