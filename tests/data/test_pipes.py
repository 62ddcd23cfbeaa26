"""What is read from a pipe outlasts the reader, however it stops."""

import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrad.data.reading import journal, pipes
from peergrad.data.reading.pipes import Pipe

LINES = [f"{number},Tromsø,€" for number in range(60)]
TEXT = "".join(f"{line}\r\n" for line in LINES).encode()


@pytest.fixture(autouse=True, scope="module")
def no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipes, "LOOK_S", 0.001)
        yield


class Plant:
    """A writer that keeps its named pipe open, and an agent that comes and goes."""

    def __init__(self, folder, kept=True):
        self.path, self.journal = folder / "rows", folder / "journal" if kept else None
        os.mkfifo(self.path)
        self.writer = os.open(self.path, os.O_RDWR)
        self.learned, self.position, self.written = [], None, b""

    def write(self, data):
        os.write(self.writer, data)
        self.written += data

    def run(self, most, later=b""):
        """It learns up to `most` lines, saves, and is stopped once `later` has been written."""
        pipe = Pipe(self.path, None, True, self.journal)
        chunks = pipe.chunks(self.position)
        most = min(len(self.learned) + most, self.written.count(b"\n"))
        while len(self.learned) < most:
            lines, start = next(chunks)
            self.learned += (new := lines[start.rows :][: most - len(self.learned)])
            self.position = replace(start, rows=start.rows + len(new))
            pipe.release(self.position)
        if later:
            self.write(later)
        pipe.stop()
        return [line for chunk in chunks for line in chunk.lines]


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 9), st.integers(0, 90)), max_size=6))
def test_each_line_comes_once_wherever_the_stops_fall(tmp_path_factory, lives):
    plant = Plant(tmp_path_factory.mktemp("plant"))
    for first, most, later in lives:
        plant.write(TEXT[len(plant.written) :][:first])
        plant.run(most, TEXT[len(plant.written) :][:later])
    plant.write(TEXT[len(plant.written) :])
    plant.run(len(LINES))
    os.close(plant.writer)
    assert plant.learned == LINES
    assert len([*plant.journal.iterdir()]) <= len(lives) + 2  # the rest was let go of


def test_a_stop_empties_the_pipe_which_would_go_with_its_last_reader(tmp_path):
    plant = Plant(tmp_path)
    plant.write(TEXT[:100])
    plant.run(2, TEXT[100:])
    os.close(plant.writer)
    plant.run(len(LINES))
    assert plant.learned == LINES


def test_with_no_journal_a_stop_still_gives_all_that_was_written(tmp_path):
    plant = Plant(tmp_path, kept=False)
    plant.write(TEXT[: TEXT.index(b"2,")])
    assert plant.run(2, TEXT[len(plant.written) :]) == LINES[2:]
    os.close(plant.writer)


def test_a_journal_that_is_never_released_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MAX_BYTES", 5 * journal.BLOCK_BYTES)
    (tmp_path / "rows").write_bytes(TEXT * 20)
    monkeypatch.setattr(pipes, "READ_BYTES", 100)
    chunks = [*Pipe(tmp_path / "rows", None, False, tmp_path / "journal").chunks(None)]
    assert sum(len(chunk.lines) for chunk in chunks) == 20 * len(LINES)
    assert 0 < len([*(tmp_path / "journal").iterdir()]) <= 5


def test_a_journal_that_cannot_be_written_stops_nothing(tmp_path, caplog):
    (tmp_path / "rows").write_bytes(TEXT)
    pipe = Pipe(tmp_path / "rows", None, False, tmp_path / "rows" / "journal")
    assert [line for chunk in pipe.chunks(None) for line in chunk.lines] == LINES
    assert not pipe.can_repeat
    assert "in memory alone" in caplog.text
