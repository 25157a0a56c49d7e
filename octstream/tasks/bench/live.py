"""The rate of a real daemon process: sockets in, store written and synced, volume announced."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from octstream.wire.ports import free_address
from octstream.wire.sender import Sender
from octstream.wire.subscriber import Subscriber


@dataclass(frozen=True)
class Live:
    seconds: float  # from the first frame to the announcement of the finished volume
    stage_seconds: dict[str, float]  # the daemon's own, in all


def stream(scan: Sequence[np.ndarray], upsample: int, options: Sequence[str], disk: Path | None) -> Live:
    """Send a scan flat out to a daemon with these options, whose store is a temporary folder on `disk`."""
    source, publish, http = f"tcp://{free_address()}", f"tcp://{free_address()}", free_address()
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("OCTSTREAM_")}
    with tempfile.TemporaryDirectory(prefix="octstream-bench-", dir=disk) as folder, tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "octstream", "serve", "--store", folder, "--http", http, *options]
        daemon = subprocess.Popen(
            [*command, "--source", source, "--publish", publish], env=environment, stderr=log, stdout=log
        )
        try:
            with Sender(source) as sender, Subscriber(publish, topics=("status", "volume")) as subscriber:

                def until(wanted: Callable[[Any], bool]) -> Any:
                    while not ((message := subscriber.receive(0.5)) and wanted(message)):
                        problem = getattr(message, "problem", None)
                        if daemon.poll() is not None or problem not in (None, "starting"):
                            log.seek(0)
                            raise OSError(f"the daemon failed: {problem or log.read().decode()[-500:]}")
                    return message

                until(lambda message: getattr(message, "healthy", False))
                sender.wait()
                began = time.perf_counter()
                sender.play("bench", scan, count=len(scan), upsample=upsample)
                if until(lambda message: hasattr(message, "state")).state != "complete":
                    raise OSError("the daemon did not enhance every slice")
                return Live(time.perf_counter() - began, _stage_seconds(http))
        finally:
            daemon.kill()
            daemon.wait()


def _stage_seconds(http: str) -> dict[str, float]:
    connection = HTTPConnection(http, timeout=10)
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = [sample for family in families for sample in family.samples]
    connection.close()
    return {sample.labels["stage"]: sample.value for sample in samples if sample.name == "octstream_stage_seconds_sum"}
