"""The base of what this package stores or sends: versioned JSON, validated when it comes back."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from peergrad.base.errors import InputError
from peergrad.data.limits import MAX_AXES, MAX_FEATURES, MAX_JSON_CHARS, MAX_NAME_CHARS
from peergrad.data.reading.rows import quoted

Name = Annotated[str, Field(max_length=MAX_NAME_CHARS)]
Count = Annotated[int, Field(ge=0, le=2**53)]
Size = Annotated[float, Field(ge=0)]
Index = Annotated[int, Field(ge=0, le=MAX_FEATURES)]
Shape = Annotated[list[Annotated[Index, Field(ge=1)]], Field(min_length=2, max_length=MAX_AXES)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Document(Record):
    FORMAT: ClassVar[int] = 1

    format: int = 1

    def to_json(self) -> dict[str, Any]:
        """Plain dicts, lists, strings and finite numbers, for `json` or msgpack."""
        return self.model_dump(mode="json")

    @classmethod
    def from_json(cls, document: object) -> Self:
        """From the result of `to_json`, or from its JSON text."""
        what = f"The data's {cls.__name__.lower()}"
        try:
            if not isinstance(document, str | bytes):
                result = cls.model_validate(document)
            elif len(document) <= MAX_JSON_CHARS:
                result = cls.model_validate_json(document)
            else:
                raise InputError(f"{what} can't be read: over {MAX_JSON_CHARS >> 20} MiB.")
        except ValidationError as error:
            first = error.errors()[0]
            key = quoted(".".join(map(str, first["loc"])))
            raise InputError(
                f"{what} can't be read, at {key}: {first['msg']}.\n"
                "It is damaged, or comes from a newer peergrad."
            ) from None
        if result.format != cls.FORMAT:
            raise InputError(
                f"{what} can't be read: format {result.format}, where this release knows "
                f"{cls.FORMAT}. Upgrade peergrad."
            )
        return result
