"""How the system schedules a thread of ours."""

import os
import sys
from contextlib import suppress


def never_interrupt() -> None:
    """On Linux, this thread will wait its turn when it wakes, and not take a core from a scanner's acquisition loop.

    Its share of the cores stays the same. A policy that was chosen for the process is left alone.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
