"""A fleet's agent logs how it stands ever more rarely, so that months of it fill no disk."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping

log = logging.getLogger("peergrad.agent")
FIRST_WORD_S, LONGEST_QUIET_S = 2.0, 3600.0  # between two lines


async def tell_why(waiting_for: Callable[[], str]) -> None:
    """Until cancelled. A new reason is told sooner than the same one again."""
    began = told_at = time.monotonic()
    told = ""
    while True:
        now, reason = time.monotonic(), waiting_for()
        gap_s = min(max(FIRST_WORD_S, (now - began) / 10), LONGEST_QUIET_S)
        if now - told_at >= (gap_s if reason != told else max(5 * gap_s, 60)):
            told_at, told = now, reason
            log.info("waiting for %s", reason)
        await asyncio.sleep(FIRST_WORD_S / 10)


async def narrate(tell: Callable[[], None]) -> None:
    """Until cancelled."""
    quiet_s = FIRST_WORD_S
    while True:
        await asyncio.sleep(quiet_s := min(2 * quiet_s, LONGEST_QUIET_S))
        tell()


def log_progress(round_: int, what: str, scores: Mapping[str, float]) -> None:
    figures = "".join(
        f", {name} {value:{',' if isinstance(value, int) else '.4g'}}"
        for name, value in scores.items()
        if name != "difference_square"  # it only serves to judge the others
    )
    log.info("round %d: %s%s", round_, what, figures)
