"""What to say when a command needs a library that the small install, boards/, leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager

from peergrad.base.errors import InputError

LEFT_OUT = (
    *("duckdb", "matplotlib", "networkx", "onnx", "openpyxl", "pandas", "plotext"),
    *("psutil", "rich", "scipy", "sklearn", "textual", "threadpoolctl"),
)


@contextmanager
def explaining_missing_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in LEFT_OUT:
            raise
        raise InputError(
            f"This needs {library}, which is not installed. The small install runs an agent on "
            "tables and JSON Lines.\nFor everything else, run `pip install .` in peergrad's folder."
        ) from None
