"""Segmentation, SSR, MSBTD and registration: arrays in, arrays out."""
