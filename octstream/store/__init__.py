"""The OME-Zarr volume."""
