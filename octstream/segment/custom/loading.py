"""From what an operator names to a model: an ONNX file, `module:function` or `file.py:function`."""

import hashlib
import importlib.machinery
import importlib.util
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np

from octstream.model.errors import InputError
from octstream.segment.custom.answers import PARTS, Model
from octstream.segment.protocol import SegmenterError


def split(name: str) -> tuple[Path | None, str]:
    """The file that a model's name holds, if any, and the rest of the name. Raises InputError."""
    if name.lower().endswith(".onnx"):
        return Path(name), ""
    module, _, function = name.rpartition(":")
    if all(map(str.isidentifier, function.split("."))):
        if module.lower().endswith(".py"):
            return Path(module), f":{function}"
        if all(map(str.isidentifier, module.split("."))):
            return None, name
    raise InputError(f"the segmenter {name!r} is none of FILE.onnx, MODULE:FUNCTION and FILE.py:FUNCTION")


def load(name: str) -> tuple[Model, str | None]:
    """The model, and the SHA-256 of its file. This runs the user's code, so it belongs in a process of its own."""
    file, rest = split(name)
    if file and not file.is_file():
        raise InputError(f"there is no file {file}")
    if file and not rest:
        return _network(file), _digest(file)
    module_name, _, function = rest.partition(":")
    if file:
        sys.path.insert(0, str(file.parent))  # as for a script, which imports its neighbours
        loader = importlib.machinery.SourceFileLoader(file.stem, str(file))
        module = sys.modules[file.stem] = importlib.util.module_from_spec(
            importlib.util.spec_from_loader(file.stem, loader)  # type: ignore[arg-type]
        )
        loader.exec_module(module)
    else:
        module = importlib.import_module(module_name)
    if not callable(model := attrgetter(function)(module)):
        raise InputError(f"{function} is a {type(model).__name__}, which cannot be called")
    source = Path(getattr(module, "__file__", None) or "")
    return model, _digest(source) if source.is_file() else None


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _network(file: Path) -> Model:
    from octstream.segment.runtime import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # an error is raised, and need not be printed as well
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the denoiser needs those cores
    providers = [each for each in onnxruntime.get_available_providers() if each.startswith(("CUDA", "Dml", "CPU"))]
    session = onnxruntime.InferenceSession(str(file), options, providers=providers)
    inputs, outputs = session.get_inputs(), [each.name for each in session.get_outputs()]
    if len(inputs) != 1 or inputs[0].type != "tensor(float)" or len(inputs[0].shape) > 4:
        found = ", ".join(f"{each.type} {each.shape}" for each in inputs)
        raise InputError(f"it must take one float32 image, with up to two more axes of length 1, and takes {found}")
    if "boundaries" not in outputs and len(outputs) > 1:
        raise InputError(f"one of its outputs must be named boundaries, and they are {', '.join(outputs)}")
    wanted = {part: part for part in PARTS if part in outputs} if "boundaries" in outputs else {PARTS[0]: outputs[0]}
    declared = inputs[0].shape or [None, None]  # a graph need not say
    channel = (1,) * (len(declared) > 2 and declared[-1] == 1)
    batch = (1,) * (len(declared) - 2 - len(channel))

    def run(image: np.ndarray) -> dict[str, np.ndarray]:
        shape = (*batch, *image.shape, *channel)
        if any(isinstance(side, int) and side != given for side, given in zip(declared, shape, strict=False)):
            raise SegmenterError(f"it takes only the shape {declared}, and the frame is {list(shape)}")
        results = session.run(list(wanted.values()), {inputs[0].name: image.reshape(shape)})
        return dict(zip(wanted, results, strict=True))

    return run
