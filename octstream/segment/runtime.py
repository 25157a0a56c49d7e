"""ONNX Runtime, with its telemetry off. Import it from here and nowhere else.

Its official builds report to their maker by default. Only a variable that is set before they load stops all of it.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()  # Windows' own tracing, in builds that use it

__all__ = ["onnxruntime"]
