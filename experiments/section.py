"""The base of every table in a scenario."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Unknown keys and values of the wrong type are errors, never guesses."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)
