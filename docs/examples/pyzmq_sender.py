"""Send a (slice, depth, A-scan) array with no octstream code: python pyzmq_sender.py FILE.npy [URL]"""

import sys
from pathlib import Path

import msgpack
import numpy as np
import zmq

name, volume = Path(sys.argv[1]).stem, np.load(sys.argv[1], mmap_mode="r")
common = {"v": 1, "volume": name, "count": len(volume)}

with zmq.Context() as context, context.socket(zmq.XPUB) as socket:
    socket.set(zmq.XPUB_NODROP, 1)  # wait when the daemon is behind, where a PUB would drop frames
    socket.linger = -1  # and on closing, until the last one has left
    socket.bind(sys.argv[2] if len(sys.argv) > 2 else "tcp://127.0.0.1:5555")
    socket.recv()  # the daemon's subscription: whatever is sent before it is lost
    for index, bscan in enumerate(volume):
        header = common | {"type": "bscan", "index": index, "shape": bscan.shape, "dtype": bscan.dtype.str}
        socket.send_multipart([b"bscan", msgpack.packb(header), bscan.tobytes()])
    socket.send_multipart([b"end", msgpack.packb(common | {"type": "end"})])
