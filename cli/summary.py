"""How a run ends on the terminal: its summary, its expectations and its exit status."""

from peergrad.base.errors import RunError
from peergrad.base.process import INTERRUPTED
from peergrad.base.text import printable
from peergrad.results.folder import RunFolder
from peergrad.results.summary import RunSummary, upgraded
from peergrad.scenario import Scenario
from peergrad.scenario.expect import check
from peergrad.views.console import closing_lines

EXPECTATION_MISSED = 3


def conclude(summary: RunSummary, scenario: Scenario, folder: RunFolder) -> int:
    print(
        "", *closing_lines(upgraded(summary)), printable(f"{'folder':<12} {folder.path}"), sep="\n"
    )
    if summary["status"] == "interrupted":
        return INTERRUPTED
    if summary["status"] != "finished":
        raise RunError(summary["reason"])
    outcomes = check(scenario.expect, summary)
    for key, threshold, value, met in outcomes:
        print(printable(f"{'expect':<12} {key} {threshold}: {'met' if met else 'MISSED'}, {value}"))
    return 0 if all(outcome.met for outcome in outcomes) else EXPECTATION_MISSED
