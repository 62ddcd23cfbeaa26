"""Times and rates as people write them: 1000, "50ms", "2min", "1mbit"."""

import re
from decimal import Decimal

from peergrad.experiments.wording import shown
from peergrad.learning.errors import InputError
from peergrad.protocol.faults import Span

MAX_AMOUNT = 1e15

_QUANTITY = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(e[+-]?\d{1,2})?\s*([a-zµ/]*)")
_SECONDS = {
    "us": "1e-6",
    "µs": "1e-6",
    "ms": "1e-3",
    "s": "1",
    "sec": "1",
    "min": "60",
    "h": "3600",
}
_ROUNDS = ("", "round", "rounds")
_BITS_PER_S = {
    f"{prefix}{unit}": 1000**power
    for power, prefix in enumerate(("", "k", "m", "g"))
    for unit in ("bit", "bit/s")
}


def parse_span(key: str, value: object, whole_rounds: bool = True) -> Span:
    amount, unit = _quantity(value)
    if unit in _SECONDS:
        return Span(float(amount * Decimal(_SECONDS[unit])), in_seconds=True)
    if unit in _ROUNDS and not (whole_rounds and amount % 1):
        return Span(float(amount))
    rounds = "a whole number of rounds" if whole_rounds else "a number of rounds"
    raise InputError(
        f'{key} must be {rounds} or a time such as "50ms", "5s" or "2min", not {shown(value)}.'
    )


def parse_bits_per_s(key: str, value: object) -> float:
    """Only bits are taken: tools disagree on whether "mbps" and "mb" mean bits or bytes."""
    amount, unit = _quantity(value)
    if unit in _BITS_PER_S and amount > 0:
        return float(amount * _BITS_PER_S[unit])
    raise InputError(
        f'{key} must be a rate above 0 such as "250kbit" or "1mbit", not {shown(value)}.'
    )


def _quantity(value: object) -> tuple[Decimal, str | None]:
    """The amount and its unit, which is None if this is no quantity."""
    if match := _QUANTITY.fullmatch(str(value).strip().lower()):
        amount = Decimal(match[1] + (match[2] or ""))
        if amount <= MAX_AMOUNT:
            return amount, match[3]
    return Decimal(0), None
