"""The wire format, its two ends, and bridges to scanners."""
