"""`"module:name"`: a user's own loss or algorithm, in a file. A folder may stand before it."""

import tokenize
from pathlib import Path

from peergrad.experiments.wording import listed, shown, suggestion
from peergrad.learning.algorithms.base import Algorithm, Links
from peergrad.learning.errors import InputError
from peergrad.learning.plugins import Plugin

MAX_SOURCE_BYTES = 1 << 20

_STATE = ("node_vectors", "node_counts", "link_vectors", "link_counts")
_RESERVED = {"w", "heard", "age", "lag", *Links.__annotations__, *vars(Links)}


def is_plugin(name: str | None) -> bool:
    return name is not None and ":" in name


def checked_name(key: str, name: str | None, built_in: list[str]) -> str | None:
    if name is None or name in built_in:
        return name
    module, _, attribute = name.rpartition(":")
    if not (Path(module).name and attribute.isidentifier()):
        raise InputError(
            f"{key} = {shown(name)} is not known. {suggestion(name, built_in)}\n"
            'For your own, write "module:ClassName", with module.py beside the scenario.'
        )
    return name


def anchored_name(name: str | None, folder: Path) -> str | None:
    if name is None or not is_plugin(name):
        return name
    module, _, attribute = name.rpartition(":")
    return f"{folder / Path(module).expanduser()}:{attribute}"


def read_plugin(key: str, name: str) -> Plugin:
    """Read the file. Its code runs only when the plugin is loaded."""
    module, _, attribute = name.rpartition(":")
    path = Path(f"{module.removesuffix('.py')}.py")
    try:
        with tokenize.open(path) as file:
            source = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{key}: cannot read {path}: {error.strerror}.\n"
            "Put the file beside the scenario, or give its folder before the module's name."
        ) from None
    except (SyntaxError, UnicodeError):
        raise InputError(f"{key}: {path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(source) > MAX_SOURCE_BYTES:
        raise InputError(f"{key}: {path} is over the limit of 1 MB.")
    return Plugin(path.stem, attribute, source)


def check_algorithm(algorithm: Algorithm) -> None:
    """Its declared names become attributes of the state, and fields of its messages."""
    title = type(algorithm).__name__
    for group in (*_STATE, "sends"):
        names = getattr(algorithm, group)
        if not (isinstance(names, tuple | list) and all(isinstance(name, str) for name in names)):
            raise InputError(f'{title}.{group} must be a tuple of names, such as ("y",).')
    declared = [name for group in _STATE for name in getattr(algorithm, group)]
    for name in declared:
        if name in _RESERVED or name.startswith("_") or not name.isidentifier():
            raise InputError(f"{title} cannot call its state {name!r}. Choose another name.")
    for names, verb in ((declared, "declares"), (algorithm.sends, "sends")):
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{title} {verb} {repeated[0]!r} twice.")
    if unknown := [name for name in algorithm.sends if name not in ("w", *declared)]:
        raise InputError(
            f"{title} sends {unknown[0]!r}, but does not declare it. Add it to {listed(_STATE)}."
        )
