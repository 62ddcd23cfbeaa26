"""A paper's claim beside what was measured. The verdict follows from the numbers alone."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

OURS = "peergrad"  # the source of a check that neither paper makes
HOLDS, FAILS, NOT_TESTED = "holds", "FAILS", "not tested"
_COLOURS = {HOLDS: "green", FAILS: "bold red", NOT_TESTED: "dim"}


@dataclass(frozen=True)
class Claim:
    """It holds if `value` is from `low` to `high`. NaN, as from a diverged run, never does."""

    source: str
    statement: str
    measure: str
    value: float | None  # None if it was not tested
    low: float = -math.inf
    high: float = math.inf
    standard_error: float | None = None

    @property
    def verdict(self) -> str:
        if self.value is None:
            return NOT_TESTED
        return HOLDS if self.low <= self.value <= self.high else FAILS

    @property
    def expected(self) -> str:
        if self.low == -math.inf:
            return f"≤ {self.high:.4g}"
        return (
            f"≥ {self.low:.4g}" if self.high == math.inf else f"{self.low:.3g} to {self.high:.3g}"
        )

    @property
    def measured(self) -> str:
        if self.value is None or math.isnan(self.value):
            return "-" if self.value is None else "no value"
        if self.standard_error:
            return f"{self.value:.2f} ± {self.standard_error:.2f}"
        return f"{self.value:.3g}"

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"verdict": self.verdict.lower()}


def around(centre: float, tolerance: float) -> tuple[float, float]:
    return centre - tolerance, centre + tolerance


def ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom > 0 else math.nan


def tally(claims: Sequence[Claim]) -> str:
    verdicts = [claim.verdict for claim in claims]
    untested = verdicts.count(NOT_TESTED)
    return (
        f"Of {len(claims)} claims: {verdicts.count(HOLDS)} held, {verdicts.count(FAILS)} failed"
        f"{f', {untested} not tested' * bool(untested)}."
    )


def as_markdown(claims: Sequence[Claim]) -> str:
    rows = [
        ("Source", "Claim", "Measure", "Expected", "Measured", "Verdict"),
        ("---",) * 6,
        *((c.source, c.statement, c.measure, c.expected, c.measured, c.verdict) for c in claims),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_table(claims: Sequence[Claim]) -> Table:
    table = Table("claim", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("expected", "measured", "verdict"):
        table.add_column(heading, no_wrap=True)
    for claim in claims:
        what = Text.assemble(f"{claim.source}: {claim.statement}", (f"\n  {claim.measure}", "dim"))
        verdict = Text(claim.verdict, _COLOURS[claim.verdict])
        table.add_row(what, claim.expected, claim.measured, verdict)
    return table
