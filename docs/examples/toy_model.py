"""A toy segmenter, as a function and as an ONNX file. `python toy_model.py toy.onnx` writes the file, and needs onnx.

It puts Bruch's membrane just under the brightest band, and the other boundaries at set heights above that.
"""

import sys

import numpy as np
from scipy.ndimage import uniform_filter

HEIGHTS = np.array([60, 52, 36, 28, 22, 10, 3, -3], np.float32)  # in rows, from the ILM to Bruch's membrane


def segment(image):
    """From a (depth, A-scan) float32 image to (8, A-scan) rows."""
    brightest = uniform_filter(image, (5, 15), mode="constant").argmax(axis=0)
    return brightest - HEIGHTS[:, None]


GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
toy (float[1, 1, depth, width] image) => (float[1, 1, 8, width] boundaries)
<float[8, 1] heights = {%s}>
{
    smooth = AveragePool<kernel_shape = [5, 15], pads = [2, 7, 2, 7], count_include_pad = 1>(image)
    brightest = ArgMax<axis = 2>(smooth)
    row = Cast<to = 1>(brightest)
    boundaries = Sub(row, heights)
}
"""

if __name__ == "__main__":
    import onnx

    onnx.save(onnx.parser.parse_model(GRAPH % ", ".join(map(str, HEIGHTS))), sys.argv[1])
