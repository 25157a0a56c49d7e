"""Segment, denoise and store retinal OCT scans at the scanner's own rate."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from octstream.errors import InputError as InputError
    from octstream.pipeline.offline import Result as Result
    from octstream.pipeline.offline import enhance as enhance
    from octstream.store.reader import open as open
    from octstream.stream.published import PreviewMessage as PreviewMessage
    from octstream.stream.published import SliceMessage as SliceMessage
    from octstream.stream.published import StatusMessage as StatusMessage
    from octstream.stream.published import VolumeMessage as VolumeMessage
    from octstream.stream.sender import DeliveryError as DeliveryError
    from octstream.stream.sender import Sender as Sender
    from octstream.stream.subscriber import Subscriber as Subscriber

__version__ = "0.1.0"

# Loaded on first use, so that a program which only sends frames never pays for numba.
_HOMES = {
    "DeliveryError": "octstream.stream.sender",
    "Sender": "octstream.stream.sender",
    "Subscriber": "octstream.stream.subscriber",
    **dict.fromkeys(("PreviewMessage", "SliceMessage", "StatusMessage", "VolumeMessage"), "octstream.stream.published"),
    "InputError": "octstream.errors",
    "Result": "octstream.pipeline.offline",
    "enhance": "octstream.pipeline.offline",
    "open": "octstream.store.reader",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'octstream' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
