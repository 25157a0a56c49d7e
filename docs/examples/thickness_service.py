"""Print the mean retinal thickness of each volume: python thickness_service.py [tcp://127.0.0.1:5556 [CLIENT.key]]

With a key it can run on another machine, and needs no access to the store's disk.
"""

import sys
from collections import defaultdict

import numpy as np

import octstream

url = sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5556"
key = sys.argv[2] if len(sys.argv) > 2 else None
rows = defaultdict(dict)  # thickness in rows, for each store and slice; a slice that comes again replaces itself
row_um = {}

with octstream.Subscriber(url, history=True, key=key) as subscriber:
    for message in subscriber:
        if isinstance(message, octstream.VolumeMessage):
            thickness = np.array(list(rows.pop(message.uid, {}).values()))
            step = row_um.pop(message.uid, None)
            if np.isnan(thickness).all():
                print(f"{message.path}: no retina found", flush=True)
            else:
                mean, unit = np.nanmean(thickness) * (step or 1), "um" if step else "rows"
                print(f"{message.path}: {mean:.1f} {unit} over {len(thickness)} slices", flush=True)
        elif message.record:  # a stream for aiming is no volume
            ilm, bruch = message.boundaries[0], message.boundaries[-1]
            rows[message.uid][message.index] = bruch - ilm
            row_um[message.uid] = message.spacing_um[1]
