"""Data that stays on its host. Only `Statistics` leave it.

Each node, with a file:

    rows = read_private(section, path)
    mine = summarize(section, rows)                   # send mine.to_json() to the others
    pooled = merge({"node 0": mine, "node 1": Statistics.from_json(theirs)})
    encoding, notes = fit(section, task, pooled)      # the same at every node
    table = encode_labelled(encoding, rows, notes)

With a stream, `mine = summarize_lines(section, first_lines)`, and then every line, those first
ones included, goes through `LineEncoder(section, encoding, first_lines).encode(line)`.
"""

from os import PathLike
from pathlib import Path

from peergrad.experiments.data.encoder import encode_labelled
from peergrad.experiments.data.fitting import fit
from peergrad.experiments.data.lines import LineEncoder, summarize_lines
from peergrad.experiments.data.loading import labelled_rows, load_test
from peergrad.experiments.data.reading import read_file
from peergrad.experiments.data.rows import Rows
from peergrad.experiments.data.section import DataSection
from peergrad.experiments.data.statistics import Statistics, merge, summarize

__all__ = [
    "LineEncoder",
    "Statistics",
    "encode_labelled",
    "fit",
    "load_test",
    "merge",
    "read_private",
    "summarize",
    "summarize_lines",
]


def read_private(section: DataSection, path: str | PathLike[str]) -> Rows:
    """One node's file, without the rows that have no label to learn from."""
    return labelled_rows(section, read_file(section, Path(path)))
