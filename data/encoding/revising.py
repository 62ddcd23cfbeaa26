"""New scales that a fleet's agents give to columns, when the first rows said too little of them.

Any agent may revise, and passes its revision on to the others. The later of two wins, so an agent
whose revision has lost makes it again.
"""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field

from peergrad.data.encoding.documents import Count, Document, Name
from peergrad.data.encoding.sharing import of_moments
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.limits import MAX_COLUMNS, MAX_MAGNITUDE

Bounded = Annotated[float, Field(ge=-2 * MAX_MAGNITUDE, le=2 * MAX_MAGNITUDE)]
Moments = tuple[float, float]  # a mean and a deviation


class Revision(Document):
    number: Count = 0
    scales: dict[Name, tuple[Bounded, Bounded]] = Field(default={}, max_length=MAX_COLUMNS)

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls.from_json(text) if text else cls()

    @property
    def text(self) -> str:
        return self.model_dump_json() if self.number else ""

    def is_later_than(self, other: Self) -> bool:
        return (self.number, self.text) > (other.number, other.text)

    def after(self, wanted: Mapping[str, Moments | None]) -> Self:
        """None gives a column its first scale back."""
        scales = {name: own for name, own in {**self.scales, **wanted}.items() if own}
        if scales == self.scales:
            return self
        return type(self)(number=self.number + 1, scales=scales)

    def applied(self, pooled: Statistics) -> Statistics:
        columns = dict(pooled.columns)
        for name, moments in self.scales.items():
            if name in columns and name != pooled.label and not columns[name].words:
                columns[name] = of_moments(pooled.rows, *moments)
        return pooled.model_copy(update={"columns": columns})
