"""New scales that a fleet's agents give to columns, when the first rows said too little of them.

Any agent may revise, and passes its revision on to the others. The later of two wins, so an agent
whose revision has lost makes it again. A far wider scale takes several agents' votes: machines that
start up do so at many sites, while a sensor that changes its unit is at one.
"""

from collections.abc import Collection, Mapping
from typing import Annotated, Self

from pydantic import Field

from peergrad.data.encoding.documents import Count, Document, Name
from peergrad.data.encoding.sharing import of_moments
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.limits import MAX_COLUMNS, MAX_MAGNITUDE

Bounded = Annotated[float, Field(ge=-2 * MAX_MAGNITUDE, le=2 * MAX_MAGNITUDE)]
Moments = tuple[float, float]  # a mean and a deviation
ENOUGH_VOTES = 3  # or more than half of the members


class Revision(Document):
    number: Count = 0
    scales: dict[Name, tuple[Bounded, Bounded]] = Field(default={}, max_length=MAX_COLUMNS)
    votes: dict[Name, list[Count]] = Field(default={}, max_length=MAX_COLUMNS)  # by node

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls.from_json(text) if text else cls()

    @property
    def text(self) -> str:
        return self.model_dump_json() if self.number else ""

    def is_later_than(self, other: Self) -> bool:
        return (self.number, self.text) > (other.number, other.text)

    def after(
        self, wanted: Mapping[str, Moments | None], far: Collection[str], node: int, members: int
    ) -> Self:
        """With one node's wishes. None gives a column its first scale back."""
        voters = {name: set(nodes) - {node} for name, nodes in self.votes.items()}
        scales: dict[str, Moments | None] = {**self.scales}
        for name, moments in wanted.items():
            voters[name] = voters.get(name, set()) | {node}
            if name not in far or len(voters[name]) >= min(ENOUGH_VOTES, members // 2 + 1):
                scales[name], voters[name] = moments, set()
        later = type(self)(
            number=self.number + 1,
            scales={name: own for name, own in scales.items() if own},
            votes={name: sorted(nodes) for name, nodes in voters.items() if nodes},
        )
        return self if (later.scales, later.votes) == (self.scales, self.votes) else later

    def applied(self, pooled: Statistics) -> Statistics:
        columns = dict(pooled.columns)
        for name, moments in self.scales.items():
            if name in columns and name != pooled.label and not columns[name].words:
                signed = {"signed": columns[name].signed}
                columns[name] = of_moments(pooled.rows, *moments).model_copy(update=signed)
        return pooled.model_copy(update={"columns": columns})
