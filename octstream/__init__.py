"""Segment, denoise and store retinal OCT scans at the scanner's own rate."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from octstream.files.measuring import en_face as en_face
    from octstream.files.measuring import measure as measure
    from octstream.model.errors import InputError as InputError
    from octstream.pipeline.offline import Result as Result
    from octstream.pipeline.offline import enhance as enhance
    from octstream.store.reader import open as open
    from octstream.wire.published import PreviewMessage as PreviewMessage
    from octstream.wire.published import SliceMessage as SliceMessage
    from octstream.wire.published import StatusMessage as StatusMessage
    from octstream.wire.published import VolumeMessage as VolumeMessage
    from octstream.wire.sender import DeliveryError as DeliveryError
    from octstream.wire.sender import Sender as Sender
    from octstream.wire.subscriber import Subscriber as Subscriber

__version__ = "0.1.0"

# Loaded on first use, so that a program which only sends frames never pays for numba.
_HOMES = {
    "DeliveryError": "octstream.wire.sender",
    "Sender": "octstream.wire.sender",
    "Subscriber": "octstream.wire.subscriber",
    **dict.fromkeys(("PreviewMessage", "SliceMessage", "StatusMessage", "VolumeMessage"), "octstream.wire.published"),
    "InputError": "octstream.model.errors",
    "Result": "octstream.pipeline.offline",
    "enhance": "octstream.pipeline.offline",
    **dict.fromkeys(("en_face", "measure"), "octstream.files.measuring"),
    "open": "octstream.store.reader",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'octstream' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


class _Measure(ModuleType):
    """`octstream.measure` names a package and a function. Importing the package binds the name, so it can be called."""

    @property
    def __wrapped__(self) -> Any:  # which `inspect.signature` follows
        return __getattr__("measure")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:  # for a pool of processes
        return import_module, (self.__name__,)

    __doc__ = property(lambda self: self.__wrapped__.__doc__)


import_module("octstream.measure").__class__ = _Measure
