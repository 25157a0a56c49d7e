"""Show a store in napari, with its boundaries and every label image: python napari_view.py STORE.ome.zarr"""

import sys

import dask.array as da
import numpy as np

import octstream


def layers(path):
    """(data, options, kind) for each layer. A slice is read when it is looked at."""
    scan = octstream.open(path)
    scale = [step or 1 for step in scan.spacing_um]
    depth, raw_scale = scan.enhanced.shape[1], [*scale[:2], scale[2] * scan.acquisition.upsample]

    def drawn(rows):  # from (slice, boundary, A-scan) rows to images, with each boundary's number on its row
        hit = np.floor(rows)[:, :, None] == np.arange(depth)[:, None]
        return (hit * np.arange(1, 9, dtype=np.uint8)[:, None, None]).max(axis=1)

    lines = da.from_zarr(scan.boundaries).map_blocks(drawn, dtype=np.uint8, chunks=(1, depth, scan.enhanced.shape[2]))
    yield da.from_zarr(scan.raw), {"name": "raw", "scale": raw_scale, "visible": False}, "image"
    yield da.from_zarr(scan.enhanced), {"name": "enhanced", "scale": scale}, "image"
    for name in ["layers", *["fluid"] * (scan.fluid is not None), *scan.label_names()]:
        options = {"name": name, "scale": scale, "opacity": 0.4, "visible": name != "layers"}
        yield da.from_zarr(scan.array(f"labels/{name}/0")), options, "labels"
    yield lines, {"name": "boundaries", "scale": scale, "opacity": 1}, "labels"


def show(path, viewer=None):
    import napari

    viewer = viewer or napari.Viewer()
    for data, options, kind in layers(path):
        getattr(viewer, f"add_{kind}")(data, **options)
    return viewer


if __name__ == "__main__":
    import napari

    show(sys.argv[1])
    napari.run()
