import csv

import pytest

from peergrad.base.errors import InputError
from peergrad.results.folder import Metric, RunFolder


def rows_of(folder):
    with folder.metrics.open() as file:
        return list(csv.DictReader(file))


def test_names_stay_text_in_the_metrics(tmp_path):
    folder = RunFolder(tmp_path)
    names = ["=1+1", 'a,"b"', "two\nlines", "\x1b[2J", -3]
    folder.add_metrics(Metric(1, 0.0, 0, "nodes", name, "excess_risk", 0.5) for name in names)
    written = [row["node"] for row in rows_of(folder)]
    assert written == ["'=1+1", 'a,"b"', "two\\nlines", "\\x1b[2J", "-3"]


def test_dropping_rows_also_drops_a_line_that_was_cut_short(tmp_path):
    folder = RunFolder(tmp_path)
    folder.add_metrics(Metric(k, None, 0, "nodes", None, "excess_risk", 1.0) for k in (1, 2, 3))
    folder.append(folder.metrics, "1,0.2")
    folder.drop_metrics(lambda round_, trial, learner: round_ == 2)
    assert [row["round"] for row in rows_of(folder)] == ["1", "3"]


def test_two_launchers_cannot_share_a_folder(tmp_path):
    with (
        RunFolder(tmp_path).locked(),
        pytest.raises(InputError, match="still going"),
        RunFolder(tmp_path).locked(),
    ):
        pass


def test_a_file_of_a_later_format_is_refused_by_name(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write_json(folder.summary, {"format": 2})
    with pytest.raises(InputError, match="newer peergrad"):
        folder.read_json(folder.summary)
