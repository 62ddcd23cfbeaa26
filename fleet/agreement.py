"""How agents with private data come to one encoding, over their own links.

The founders pass their column statistics up a tree. Its root merges them, once. Every other node,
a latecomer too, asks its neighbours until one of them has the result.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence

from peergrad.agents.resting import pause_after
from peergrad.base.errors import InputError
from peergrad.base.notes import Note
from peergrad.base.text import counted
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.merging import merge
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.private import OwnFile, OwnStream
from peergrad.data.reading.rows import listed
from peergrad.fleet.encoding_exchange import EncodingExchange
from peergrad.protocol.membership import Share, Start, Terms

log = logging.getLogger("peergrad.agent")
TICK_S = 0.1
LOOK_S = 1.0  # between two looks at a stream
PATIENCE_S = 10.0  # for a founder that has fallen silent, and for streams that are slow
ENOUGH_ROWS, FEWEST_ROWS = 1000, 20  # before that, and after
HAND_ON_S = 1.5  # that a node which must give up still passes the terms on

Fit = Callable[[Statistics], tuple[Encoding, list[Note]]]  # also gives lines for the log


class Agreement:
    def __init__(
        self,
        exchange: EncodingExchange,
        node: int,
        names: Sequence[object],
        fit: Fit,
        own: OwnFile | OwnStream,
    ) -> None:
        self._exchange, self._node, self._names = exchange, node, names
        self._fit, self._own = fit, own
        self._own_rows: int | None = None

    @property
    def waiting_for(self) -> str:
        if self._own_rows is None or self._exchange.terms:
            return f"{self._own.name} to be read"
        lack = self._exchange.lack or "the encoding, from a neighbour that has it"
        return f"{lack}; {self._own.name} has given {counted(self._own_rows, 'good row')}"

    async def reach(self, start: Start) -> tuple[Encoding, Statistics]:
        """The longer it waits, the more rarely it repeats itself. News goes out at once."""
        exchange, began = self._exchange, time.monotonic()
        exchange.start = start
        asked_at = looked_at = passed_at = -math.inf
        passed: dict[int, Share] = {}
        while exchange.terms is None:
            waited_s = (now := time.monotonic()) - began
            pause_s = exchange.pause_s = pause_after(waited_s)
            if now - asked_at >= pause_s:
                asked_at = now
                exchange.ask_all()
            if looks := now - looked_at > LOOK_S:
                looked_at, statistics = now, await asyncio.to_thread(self._own.statistics)
                self._own_rows, text = statistics.rows, statistics.model_dump_json()
                exchange.shares[self._node] = Share(self._node, text, self._own.final)
            news, shares = exchange.shares != passed, dict(exchange.shares)
            if start.parent is not None and (news or now - passed_at > max(LOOK_S, 3 * pause_s)):
                passed_at = now
                exchange.pass_shares(start.parent)
            elif start.founders and (news or looks):
                found = await asyncio.to_thread(self._decide, shares, start.founders, waited_s)
                if isinstance(found, str):
                    exchange.lack = found
                else:
                    exchange.settle(found)
            passed = shares
            await asyncio.sleep(TICK_S)
        exchange.pause_s = 0.0
        try:
            return await asyncio.to_thread(_adopt, self._fit, exchange.terms, self._own)
        except InputError:
            await asyncio.sleep(HAND_ON_S)
            raise

    def _decide(
        self, shares: Mapping[int, Share], founders: list[int], waited_s: float
    ) -> Terms | str:
        """The terms, or what is lacking for them.

        It takes more than half of the founders, so that a root which lost its state and its links
        cannot decide a second time.
        """
        shares, patient = {k: shares[k] for k in founders if k in shares}, waited_s < PATIENCE_S
        if len(shares) < (len(founders) if patient else len(founders) // 2 + 1):
            absent = [str(self._names[k]) for k in founders if k not in shares]
            return f"the column statistics of these nodes: {listed(absent)}"
        final = all(share.final for share in shares.values())
        try:
            pooled = merge(_commonest_columns(shares))
            wanted = ENOUGH_ROWS if patient else FEWEST_ROWS
            if not final and (waited_s < LOOK_S or pooled.rows < wanted):
                return f"{wanted:,} rows to make the encoding from: the nodes have {pooled.rows:,}"
            self._fit(pooled)
        except InputError as error:
            if final:
                return Terms(problem=str(error))
            cause = str(error).splitlines()[0].rstrip(".")  # a second class may yet come
            return f"rows that an encoding can be made from ({cause})"
        return Terms(pooled.model_dump_json())


def _commonest_columns(shares: Mapping[int, Share]) -> dict[str, Statistics]:
    """The statistics of the nodes whose columns most nodes have. The rest will fail alone."""
    groups: list[dict[str, Statistics]] = []
    for node in sorted(shares):
        statistics = Statistics.from_json(shares[node].statistics)
        if statistics.rows:
            group = next((g for g in groups if _alike(next(iter(g.values())), statistics)), None)
            if group is None:
                groups.append(group := {})
            group[f"node {node:09}"] = statistics
    return max(groups, key=len, default={})


def _alike(one: Statistics, other: Statistics) -> bool:
    try:
        merge({"one": one, "other": other})
    except InputError:
        return False
    return True


def _adopt(fit: Fit, terms: Terms, own: OwnFile | OwnStream) -> tuple[Encoding, Statistics]:
    if terms.problem:
        raise InputError(terms.problem)
    pooled = Statistics.from_json(terms.statistics)
    merge({"the other agents": pooled, "this agent": own.statistics()})
    encoding, lines = fit(pooled)
    for line in lines:
        log.info("agreed: %s", line)
    return encoding, pooled
