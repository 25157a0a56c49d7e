"""Print the mean retinal thickness of each volume: python thickness_service.py [tcp://127.0.0.1:5556]"""

import sys
from collections import defaultdict

import numpy as np

import octstream

url = sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5556"
rows = defaultdict(dict)  # thickness in rows, for each store and slice; a slice that comes again replaces itself
row_um = {}

with octstream.Subscriber(url, history=True) as subscriber:
    for message in subscriber:
        if isinstance(message, octstream.SliceMessage):
            ilm, bruch = message.boundaries[0], message.boundaries[-1]
            rows[message.path][message.index] = bruch - ilm
            row_um[message.path] = message.spacing_um[1]
        elif isinstance(message, octstream.VolumeMessage):
            thickness = np.array(list(rows.pop(message.path, {}).values()))
            step = row_um.pop(message.path, None)
            if np.isnan(thickness).all():
                print(f"{message.path}: no retina found", flush=True)
            else:
                mean, unit = np.nanmean(thickness) * (step or 1), "um" if step else "rows"
                print(f"{message.path}: {mean:.1f} {unit} over {len(thickness)} slices", flush=True)
