"""status.json: how a running trial stands now, for whatever shows it. It is not for keeping."""

from collections import deque
from typing import Any

import numpy as np

from peergrad.coordinator.network import Network
from peergrad.learning.arrays import Array
from peergrad.monitor.folder import FORMAT
from peergrad.monitor.scorekeeper import Scorekeeper

MAX_LINKS = 500  # the worst are listed
LINK_COLUMNS = ("from", "to", "heard", "delivered", "lost", "bytes", "delay_rounds", "delay_s")
_RATE_WINDOW = 8


class StatusBoard:
    def __init__(self, network: Network, trial: int, rounds: int) -> None:
        self._network = network
        self._fixed = {"format": FORMAT, "trial": trial, "rounds": rounds}
        self._recent: deque[tuple[float, int]] = deque(maxlen=_RATE_WINDOW)

    def status(
        self, keeper: Scorekeeper, now: float, excess: Array, headline: dict[str, float]
    ) -> dict[str, Any]:
        """Nodes are listed in order. A link's ends are node numbers, and its delays are means."""
        reports = [report for report in keeper.reports if report]
        round_ = max((report.round for report in reports), default=0)
        self._recent.append((now, round_))
        then, round_then = self._recent[0]
        unheard, nodes = keeper.unheard(now), []
        for node, report in enumerate(keeper.reports):
            state: str = report.state if report else "starting"
            if state == "crashed" or (report and unheard[node]):
                state = "dead"
            heard = report and state in ("learning", "done") and int(report.links[:, 1].sum())
            nodes.append(
                {
                    "name": self._network.names[node],
                    "state": state,
                    "round": report.round if report else 0,
                    "excess_risk": excess[node],
                    "heard": heard or 0,
                    "degree": self._network.degrees[node],
                    "scores": report.scores if report else {},
                }
            )
        return self._fixed | {
            "round": round_,
            "seconds": max((report.seconds for report in reports), default=0.0),
            "rounds_per_s": (round_ - round_then) / (now - then) if now > then else 0.0,
            "headline": headline,
            "nodes": nodes,
            "link_columns": LINK_COLUMNS,
            "links": _worst_links(keeper),
        }


def _worst_links(keeper: Scorekeeper) -> list[list[float]]:
    tables = [np.insert(r.links, 1, r.node, axis=1) for r in keeper.reports if r]
    links = np.concatenate([np.empty((0, len(LINK_COLUMNS))), *tables])
    delivered = np.maximum(links[:, 3], 1)
    links[:, 6:] /= delivered[:, None]
    if len(links) > MAX_LINKS:
        links = links[np.sort(np.lexsort((-links[:, 4] / delivered, links[:, 2]))[:MAX_LINKS])]
    return links.round(6).tolist()  # type: ignore[no-any-return]
