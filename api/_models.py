"""A model as Python users give it, written as a module that agents can load."""

import base64
import io
import pickle
import sys
from copy import deepcopy
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any, Protocol

from peergrad.base.errors import InputError
from peergrad.learning.user_model import UserModel

# It goes in the module's source, so it is trusted exactly as far as the code around it.
_REBUILD = '''

def _given():
    """A copy of the torch module that was given from Python, with its weights."""
    import base64, io, pickle

    class Reader(pickle.Unpickler):
        def persistent_load(self, name):
            return globals()[name]

    return Reader(io.BytesIO(base64.b64decode(_GIVEN))).load()


_GIVEN = {!r}
'''


class SourceWriter(Protocol):
    def bind(self, name: str, value: object) -> None: ...

    def source(self) -> str: ...


def model_name(model: Any, writer: SourceWriter, folder: Path) -> str:
    """Write its module in `folder`, and give its name for a scenario."""
    torch = sys.modules.get("torch")  # an object can only be of a library that is loaded
    if torch and isinstance(model, torch.nn.Module):
        name, rest = "_given", _REBUILD.format(_packed(model, writer))
    elif isinstance(model, FunctionType) or (
        isinstance(model, type)
        and issubclass(model, (UserModel, *([torch.nn.Module] if torch else [])))
    ):
        if not (name := model.__name__).isidentifier():
            raise InputError("A lambda cannot be copied to the agents. Write the model with def.")
        rest = ""
        writer.bind(name, model)
    else:
        raise InputError(
            "model.kind takes a name, a subclass of peergrad.api.Model, a torch module, or a "
            f"function that returns one; not {model!r}."
        )
    source = (writer.source() + rest).encode()
    path = folder / sha256(source).hexdigest()[:10] / "given_model"  # a comparison may hold several
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".py").write_bytes(source)
    return f"{path}:{name}"


def _packed(module: Any, writer: SourceWriter) -> str:
    """The user's classes and functions go as source, since agents cannot import the script."""

    class Packer(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, type | FunctionType):
                return None
            if value.__module__.partition(".")[0] in ("torch", "numpy", *sys.stdlib_module_names):
                return None
            if not value.__name__.isidentifier():
                raise pickle.PicklingError("it holds a lambda")
            writer.bind(value.__name__, value)
            return value.__name__

    # `deepcopy` refuses the weight that `weight_norm` or pruning has computed, and a lazy buffer.
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    copies = {id(value): value.detach() for value in attributes if getattr(value, "grad_fn", None)}
    is_lazy = sys.modules["torch"].nn.parameter.is_lazy
    copies |= {id(buffer): type(buffer)() for buffer in module.buffers() if is_lazy(buffer)}
    try:
        Packer(packed := io.BytesIO()).dump(deepcopy(module, copies).cpu())
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"This torch module cannot be copied to the agents: {error}.\n"
            "Give a function that builds it."
        ) from None
    return base64.b64encode(packed.getvalue()).decode()
