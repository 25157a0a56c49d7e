"""Keep a drifting retina in the frame while aiming, then record it: python keep_in_frame.py [SOURCE] [PUBLISH]"""

import sys
from dataclasses import replace

import octstream
from octstream.simulate.phantom import Phantom

source = sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5555"
publish = sys.argv[2] if len(sys.argv) > 2 else "tcp://127.0.0.1:5556"
DEPTH, ROW_UM, SLICES = 256, 6.0, 12
GAIN = 0.5  # the share of the error that each step takes out
SEARCH_UM = 400  # a step of the reference arm while there is no retina to go by
STEADY = 30  # good frames in a row, before the scan is taken


class Scanner:
    """Put your own here. This patient sits too far back for the frame, and drifts further with each B-scan."""

    def __init__(self):
        self.eye = Phantom(SLICES, DEPTH, 256, depth_um=ROW_UM, seed=1)
        self.head_um, self.arm_um, self.scanned = 1500.0, 0.0, 0

    def bscan(self, line):
        self.head_um, self.scanned = self.head_um + 8, self.scanned + 1
        return replace(self.eye, shift_um=self.head_um - self.arm_um).frame(line, repeat=self.scanned)


scanner, steady = Scanner(), 0
with octstream.Sender(source, block=False) as sender, octstream.Subscriber(publish, topics=["slice"]) as subscriber:
    sender.wait()
    while steady < STEADY:
        moved = scanner.scanned
        sender.send("aim", 0, scanner.bscan(SLICES // 2), record=False, time_ns=moved)
        seen = subscriber.receive(1)
        while seen and (seen.record or seen.time_ns != moved):  # steer only by a frame from after the last move
            seen = subscriber.receive(1)
        if seen is None:
            continue
        if seen.retina_row is None:
            scanner.arm_um, steady = scanner.arm_um + SEARCH_UM, 0
        else:
            error = seen.retina_row - DEPTH / 2
            scanner.arm_um += GAIN * error * ROW_UM
            good = abs(error) < DEPTH / 10 and not {"cut_off", "weak_signal", "blink"} & set(seen.flags)
            steady = steady + 1 if good else 0
        print(f"{seen.signal_db:5.1f} dB, row {seen.retina_row}, arm at {scanner.arm_um:.0f} um", *seen.flags)

    for line in range(SLICES):
        sender.send("steered", line, scanner.bscan(line), count=SLICES, spacing_um=scanner.eye.spacing_um)
    sender.end("steered")
print("Recorded as steered")
