"""Numbers and maps from a scan: thickness, en face views, and measures of an image's quality."""
