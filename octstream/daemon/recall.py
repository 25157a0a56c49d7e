"""Give subscribers what they missed, where they cannot read the store folder themselves."""

import threading
import time
from pathlib import Path

from octstream.daemon.logs import log
from octstream.daemon.publisher import Publisher
from octstream.wire.history import Answer, FolderHistory, read_request

BUSY_S, IDLE_S = 0.001, 0.05  # between looks at the socket: in the second after a request, and otherwise


def recall(publisher: Publisher, folder: Path, token: str | None, stop: threading.Event) -> None:
    """One request at a time, so that no number of them takes more than a share of a core from the scan."""
    history, asked_at = FolderHistory(folder), -float("inf")

    def answer(topic: bytes) -> Answer:
        try:
            return history.ask(read_request(topic, token))
        except PermissionError as error:
            return {"error": str(error), "refused": True}, ()
        except Exception as error:  # no request, and no store, may stop the daemon
            log.warning("a subscriber's request failed", cause=type(error).__name__)
            return {"error": f"the daemon could not answer ({type(error).__name__})"}, ()

    while not stop.is_set():
        if topic := publisher.next_request():
            publisher.answer(topic, *answer(topic))
            asked_at = time.monotonic()
        else:
            stop.wait(BUSY_S if time.monotonic() - asked_at < 1 else IDLE_S)
