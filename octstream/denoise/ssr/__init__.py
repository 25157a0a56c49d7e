"""Segmentation-based sparse reconstruction over a window of slices."""
