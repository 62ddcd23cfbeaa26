"""From run folders and sweeps to report.html."""

from collections.abc import Sequence
from pathlib import Path

from peergrad.base.errors import InputError
from peergrad.results.folder import RunFolder
from peergrad.views.comparisons import ComparisonFolder
from peergrad.views.figures.comparison import View
from peergrad.views.report.of_comparison import comparison_page
from peergrad.views.report.of_run import run_page
from peergrad.views.report.of_several import runs_page, sweep_page
from peergrad.views.report.page import Gallery
from peergrad.views.results import read_runs, relabel
from peergrad.views.sweeps import SweepFolder
from peergrad.views.values import Judge

MAX_RUNS = 200


def write_report(
    paths: Sequence[Path], view: View | None = None, judge: Judge | None = None
) -> tuple[Path, list[Path]]:
    """Of one run, several, a sweep or a comparison. Gives the page, and each PNG file."""
    if not 1 <= len(paths) <= MAX_RUNS:
        raise InputError(f"A report takes from 1 to {MAX_RUNS} folders, not {len(paths):,}.")
    view, gallery = view or View(), Gallery(paths[0])
    try:
        sweeps = [sweep for sweep in map(SweepFolder, paths) if sweep.exists()]
        if sweeps and len(paths) > 1:
            raise InputError(
                f"{sweeps[0].path} is a sweep, which has a report to itself.\n"
                f"To compare its cells with other runs, name them: {sweeps[0].cell(0).path}."
            )
        if len(paths) == 1 and (comparison := ComparisonFolder(paths[0])).exists():
            html = comparison_page(comparison, view, judge, gallery)
        elif sweeps:
            html = sweep_page(sweeps[0], view, judge, gallery)
        else:
            relabel(runs := read_runs(paths, view.names), view.labels)
            several = len(runs) > 1
            html = (
                runs_page(runs, view, judge, gallery)
                if several
                else run_page(runs[0], view, judge, gallery)
            )
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    RunFolder(paths[0]).write_text(page := paths[0] / "report.html", html, durable=False)
    return page, gallery.saved
