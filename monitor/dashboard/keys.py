"""The keys: what each does, and how the footer and the help show them."""

from typing import NamedTuple

from rich.text import Text


class Key(NamedTuple):
    keys: str  # by Textual's names
    action: str
    shown: str = ""
    help: str = ""


BREAKING = (
    Key("k", "order('kill')", "k", "kill the chosen node"),
    Key("r", "order('restart')", "r", "restart it (or heal the chosen fault)"),
    Key("z", "order('pause')", "z", "pause it, or wake it"),
    Key("i", "order('isolate')", "i", "isolate it: cut all its links"),
    Key("c", "order('cut')", "c", "cut one of its links, or a chosen link"),
    Key("p", "order('partition')", "p", "partition the network in two halves"),
    Key("l", "prompt('loss')", "l", "set loss, on all links or the chosen"),
    Key("d", "prompt('delay')", "d", "set delay, likewise"),
    Key("colon", "prompt('')", ":", "type any order of `peergrad fault`"),
    Key("h", "order('heal')", "h", "heal everything"),
)
LOOKING = (
    Key("up", "move(-1)", "↑ ↓", "choose a row"),
    Key("tab", "next_table", "tab", "nodes, links or faults"),
    Key("s", "sort", "s S", "sort by next column; reverse"),
    Key("v", "next_view", "v", "risk, regret or disagreement"),
    Key("w", "whole", "w", "whole run, or recent rounds"),
    Key("e", "events", "e", "the event log at full size"),
    Key("space", "hold", "space", "hold the run, or let it go on"),
    Key("plus,equals_sign", "pace(True)", "+ -", "faster, slower; f: full speed"),
    Key("left", "seek(-0.05)", "← →", "in a replay, move back and on"),
    Key("q", "leave", "q", "leave"),
)
KEYS = (
    *BREAKING,
    *LOOKING,
    *(Key("down", "move(1)"), Key("pageup", "move(-10)"), Key("pagedown", "move(10)")),
    *(Key("home", "move(-1000000)"), Key("end", "move(1000000)"), Key("S", "reverse")),
    *(Key("minus", "pace(False)"), Key("f", "full_speed"), Key("right", "seek(0.05)")),
    *(Key("question_mark,f1", "help"), Key("escape", "close"), Key("ctrl+c,ctrl+q", "quit")),
)

_LIVE = ("k kill", "r restart", "i isolate", "p partition", "h heal", "c cut", "l loss", "d delay",
         "z pause", "space hold", "+/- pace", "v view", "tab table", "s sort")  # fmt: skip
_REPLAY = ("space hold", "←/→ move", "+/- pace", "v view", "tab table", "s sort", "w whole run")
_ALWAYS = ("? help", "q quit")
_READING = (
    "Each node learns from its own samples, and swaps estimates with its neighbours.",
    "Excess risk is how far a model is from the best one: lower is better.",
    "  alone        the same nodes with no links: a cut-off node drifts up to it",
    "  centralized  one learner with every node's samples: the best to hope for",
    "  theory       what diffusion should reach without faults",
    "The gain is the nodes' lead over alone. N nodes can gain 10 log10 N decibels.",
)


def footer(replay: bool, width: int) -> Text:
    """As many keys as fit, the most wanted first."""
    hints = list(_REPLAY if replay else _LIVE)
    while hints and len("  ".join((*hints, *_ALWAYS))) >= width:
        hints.pop()
    line = Text(" ")
    for key, _, words in (hint.partition(" ") for hint in (*hints, *_ALWAYS)):
        line.append(key, "bold cyan").append(f" {words}  ")
    return line


def help_lines() -> list[Text]:
    lines = [Text(f" {'Break it':<42}Watch it", "bold")]
    for left, right in zip(BREAKING, LOOKING, strict=True):
        cells = (f" {left.shown:<2}", f"{left.help:<40}", f"{right.shown:<6}", right.help)
        lines.append(
            Text.assemble((cells[0], "bold cyan"), cells[1], (cells[2], "bold cyan"), cells[3])
        )
    return [*lines, Text(), *(Text(f" {line}") for line in _READING)]
