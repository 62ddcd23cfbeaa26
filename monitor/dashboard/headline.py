"""The lines above and below the panels."""

import math

from rich.text import Text

from peergrad.monitor.dashboard.picture import Node, Picture
from peergrad.monitor.dashboard.style import duration, figure, short_name
from peergrad.monitor.text import printable

_ENDLESS = 10**12  # more rounds than this is a stream with no end
_BEHIND = 0.8  # of the present round; a gain that is older says so


def progress_line(picture: Picture, replay: bool, stale: bool, width: int) -> Text:
    rounds = picture.rounds if picture.rounds and picture.rounds < _ENDLESS else None
    words, style = ("NO NEWS", "red") if stale else _badge(picture, replay)
    left = Text.assemble((f" {words} ", f"bold reverse {style}"), " ")
    if width >= 100:
        left.append(f"{short_name(picture.title, 24)}  ", "bold")
    if picture.trials > 1 and not replay:
        left.append(f"trial {picture.trial + 1}/{picture.trials} ")
    left.append(f"round {picture.round:,}" + (f" of {rounds:,} " if rounds else " "))
    right, rate, pace = Text(), picture.rounds_per_s, picture.situation.pace
    if rate and not (picture.situation.held or picture.journal.ended):
        right.append(f" {rate:,.{int(rate < 10)}f}/s")
        if pace and not replay:
            right.append(f" (pace {pace:g})", "dim")
        if rounds:
            later = 0 if replay else picture.trials - picture.trial - 1
            right.append(f"  {duration(((1 + later) * rounds - picture.round) / rate)} left")
    right.align("right", max(right.cell_len, 29))
    room = max(width - left.cell_len - right.cell_len - 1, 0)
    return left + (_bar(picture.round / rounds, room, style) if rounds else " " * room) + right


def _badge(picture: Picture, replay: bool) -> tuple[str, str]:
    if ended := picture.journal.ended:
        return printable(ended).upper(), "cyan" if ended == "finished" else "red"
    if picture.situation.held:
        return "HELD", "yellow"
    if replay:
        return "REPLAY", "cyan"
    if picture.round == picture.rounds:
        return "SCORING", "cyan"
    return ("LIVE", "green") if picture.round else ("STARTING", "yellow")


def gain_line(picture: Picture, nodes: list[Node], width: int) -> Text:
    line = Text(" ")
    if picture.private:
        for metric, form in (("loss", ".4g"), ("accuracy", ".1%"), ("disagreement", ".2e")):
            if picture.history.has(metric):
                value = picture.history.curve(metric).last(picture.round)[1]
                line.append(f"{metric} ").append(figure(value, form), "bold").append("  ")
    elif gain := picture.gain():
        ideal = 10 * math.log10(max(len(nodes), 1))
        line.append("gain over alone ").append(f"{gain.over_alone_db:.1f} dB ", "bold")
        line.append(_bar(gain.over_alone_db / ideal if ideal else 1, 10, "cyan"))
        line.append(f" ideal {ideal:.1f} dB  ")
        if gain.round < _BEHIND * picture.round - 50:
            line.append(f"(round {gain.round:,})  ", "dim")
        elif width >= 100:
            line.append(f"gap to centralized {figure(gain.gap_db, '.1f', ' dB')}  ")
    up = sum(node.state in ("learning", "done", "cut off", "stopped") for node in nodes)
    right = Text(
        f"{up}/{len(nodes)} up", "" if up == len(nodes) or not picture.round else "bold red"
    )
    if faults := len(picture.in_force()):
        right.append(f"  {faults} fault{'s' * (faults > 1)}", "bold red")
    return line + " " * max(width - line.cell_len - right.cell_len - 1, 0) + right


def _bar(share: float, width: int, style: str) -> Text:
    filled = round(min(max(share, 0), 1) * width)
    return Text.assemble(("━" * filled, style), ("┄" * (width - filled), "dim"))


def event_lines(picture: Picture, room: int, minor: bool) -> list[Text]:
    """Minor events come in floods: each neighbour of a dead node has one."""
    journal = picture.journal
    lines = list(journal.lines if minor else journal.major)[-room:] if room > 0 else []
    rounds = ["" if line.round is None else printable(line.round) for line in lines]
    width = max(map(len, rounds), default=0)
    return [
        Text.assemble((f" {round_:>{width}} ", "dim"), (printable(line.words), line.style))
        for round_, line in zip(rounds, lines, strict=True)
    ]


def rule(title: Text, hint: str, width: int) -> Text:
    """A panel's heading."""
    left = Text.assemble(("─ ", "dim"), title, " ")
    hint = f" {hint} ─" if hint and left.cell_len + len(hint) + 3 <= width else ""
    return left.append("─" * (width - left.cell_len - len(hint)) + hint, "dim")
