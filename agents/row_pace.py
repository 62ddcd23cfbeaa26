"""How long a stream may be silent, judged by how long it has kept its reader waiting before."""

from peergrad.base.records import record

SHORTEST_PATIENCE_S = 60.0
FIRST_PATIENCE_S = 7200.0  # a log's backlog says nothing of how often it grows
FEWEST_WAITS = 10
WAITS_OF_PATIENCE = 3
FORGETTING = 8  # an outage is forgotten once rows have come for this many times its length


@record("RowPace", frozen=False)
class RowPace:
    waits: int = 0
    longest_wait_s: float = 0.0

    def waited(self, wait_s: float) -> None:
        """A row came this long after the last one that there was."""
        self.waits += 1
        self.longest_wait_s = max(wait_s, self.longest_wait_s - wait_s / FORGETTING)

    @property
    def patience_s(self) -> float:
        least_s = FIRST_PATIENCE_S if self.waits < FEWEST_WAITS else SHORTEST_PATIENCE_S
        return max(least_s, WAITS_OF_PATIENCE * self.longest_wait_s)
