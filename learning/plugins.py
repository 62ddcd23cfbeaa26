"""A user's own loss or algorithm, carried as source so that every process and host has it."""

import sys
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

from peergrad.base.errors import InputError
from peergrad.base.records import record

T = TypeVar("T")


@record("Plugin")
class Plugin:
    """This is code, and loading runs it.

    It travels only from a launcher to the processes that it starts, which run the owner's
    commands anyway. It is never taken from a neighbour, a coordinator or a data file.
    """

    module: str
    attribute: str
    source: str

    @property
    def title(self) -> str:
        return f"{self.module}:{self.attribute}"

    def stand_for(self, given: type) -> None:
        """In this process, run that class itself. The source is a copy of it, for the others."""
        vars(self)["_given"] = given

    def find(self, afresh: bool = False) -> Any:
        """The source runs once in a process, or again for what is wanted `afresh`."""
        if given := vars(self).get("_given"):
            return given
        module = (_execute if afresh else _executed)(self.module, self.source)
        found = getattr(module, self.attribute, None)
        if found is None:
            raise InputError(f"{self.module}.py defines no {self.attribute!r}")
        return found

    def load(self, base: type[T]) -> type[T]:
        found = self.find()
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(
                f"{self.module}:{self.attribute} must be a subclass of peergrad.api.{base.__name__}"
            )
        if missing := sorted(getattr(found, "__abstractmethods__", ())):
            raise InputError(f"{self.module}:{self.attribute} must define {' and '.join(missing)}")
        return found


def _execute(name: str, source: str) -> ModuleType:
    module = ModuleType(f"peergrad_plugin_{name}")
    sys.modules[module.__name__] = module  # dataclasses look their module up here
    try:
        exec(compile(source, f"{name}.py", "exec"), module.__dict__)
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            raise InputError(
                f"{name}.py needs PyTorch: pip install '.[torch]' in a clone"
            ) from None
        raise InputError(f"{name}.py could not be loaded: {error!r}") from error
    return module


_executed = cache(_execute)
