"""What there is to tell a user besides the result: one record for notes and warnings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Note:
    """People read `text`. Code goes by `code` and `fields`, and never looks into the text."""

    code: str  # lower case with hyphens, such as "bad-rows"
    text: str
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)  # values that JSON can hold
    is_warning: bool = False

    def __str__(self) -> str:
        return f"warning: {self.text}" if self.is_warning else self.text

    def as_dict(self) -> dict[str, Any]:
        """As JSON stores it."""
        return {"code": self.code, "text": self.text, **self.fields}


def note(code: str, text: str, **fields: Any) -> Note:
    return Note(code, text, fields)


def warning(code: str, text: str, **fields: Any) -> Note:
    return Note(code, text, fields, is_warning=True)


def warnings_in(notes: Iterable[Note]) -> list[Note]:
    return [each for each in notes if each.is_warning]
