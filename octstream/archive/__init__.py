"""Enhance files: one scan, or a whole tree of them."""
