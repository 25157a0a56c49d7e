"""Run an ONNX model on each slice, and store its mask: python label_service.py MODEL.onnx STORE_FOLDER [URL]

It follows the daemon. With `-` for URL, it goes through the stores that are in the folder, and ends.
"""

import os
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np

import octstream

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to its maker
import onnxruntime

model, folder = onnxruntime.InferenceSession(sys.argv[1]), Path(sys.argv[2])
url = sys.argv[3] if len(sys.argv) > 3 else "tcp://127.0.0.1:5556"


@lru_cache(4)
def store(path, uid):  # a path may come to hold another scan, but a uid never does
    scan = octstream.open(folder / path)
    if scan.uid != uid:
        sys.exit(f"{path} holds another scan now")
    return scan


with octstream.Subscriber(None if url == "-" else url, store=folder, history=True) as subscriber:
    for message in subscriber:
        if isinstance(message, octstream.VolumeMessage):
            print(f"{message.path}: labelled", flush=True)
        elif message.record:  # a stream for aiming has no store
            (rows,) = model.run(None, {"image": message.enhanced.astype(np.float32)[None, None]})
            depth = np.arange(len(message.enhanced))[:, None]
            retina = (depth >= rows[0, 0, 0]) & (depth < rows[0, 0, -1])
            store(message.path, message.uid).write_labels("toy", message.index, retina.astype(np.uint8))
