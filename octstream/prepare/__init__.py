"""From frames as scanners give them to a window of B-scans: decoding, noise, padding, alignment and repeats."""
