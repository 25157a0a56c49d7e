"""A scanner's loop that never waits for the daemon: python acquisition_loop.py [tcp://127.0.0.1:5555]

Its mirror sweeps both ways, and where it pointed is kept with each B-scan.
"""

import sys
import time

import octstream
from octstream.simulate.phantom import Phantom

eye = Phantom(slices=24, depth=200, width=256)  # put your scanner here
described = {"count": eye.slices, "spacing_um": eye.spacing_um, "eye": eye.side, "bidirectional": True}

with octstream.Sender(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5555", block=False) as sender:
    for index in range(eye.slices):
        bscan = eye.frame(index)[:, :: -1 if index % 2 else 1]
        galvo = {"galvo_y_v": index / 8 - 1.5}
        sender.send("swept", index, bscan, time_ns=time.time_ns(), meta=galvo, **described)
    sender.end("swept")
    print(f"Scanned, with {sender.dropped} frames dropped")  # the store shows those as missing
print("Stored")  # leaving the block waited for that, and would have raised otherwise
