"""Following a log, and a pipe that starts over: each line comes once, whatever befalls the file."""

import gzip
import os
import shutil
import threading
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrad.base.errors import InputError
from peergrad.data.reading import following
from peergrad.data.reading.following import FollowedFile
from peergrad.data.reading.pipes import Pipe


class Log:
    """Written and rotated as logrotate does it."""

    def __init__(self, folder):
        self.path, self.rows, self._rotations, self._clock = folder / "rows.csv", 0, 0, 0
        self.append("id,y\n")

    def append(self, text, path=None):
        with (path := path or self.path).open("a", newline="") as file:
            file.write(text)
        self._stamp(path)

    def _stamp(self, path):
        self._clock += 1
        os.utime(path, (self._clock, self._clock))

    def write(self, count, path=None):
        self.append("".join(f"{self.rows + k},1\n" for k in range(count)), path)
        self.rows += count

    def rotate(self, how):
        self._rotations += 1
        for number in range(self._rotations, 0, -1):
            for old in self.path.parent.glob(f"rows.csv.{number}*"):
                if old.name.removesuffix(".gz") == f"rows.csv.{number}":
                    old.rename(str(old).replace(f"csv.{number}", f"csv.{number + 1}"))
        dated = f"rows-2031-01-{self._rotations:02}.csv"
        old = self.path.with_name(dated if how == "date" else "rows.csv.1")
        if how == "copy":
            shutil.copy(self.path, old)
            self._stamp(old)
            os.truncate(self.path, 0)
        else:
            self.path.rename(old)
        if how == "gzip":
            (packed := old.with_name("rows.csv.1.gz")).write_bytes(gzip.compress(old.read_bytes()))
            shutil.copystat(old, packed)
            old.unlink()
        self.append("id,y\n")
        return old


class Reader:
    """Runs a follower in a thread, but only while a test asks it to catch up."""

    def __init__(self, path, saved=None):
        self.ids, self.position = [], saved
        self._go, self._idle = threading.Semaphore(0), threading.Semaphore(0)
        self._stopping, self._failure = False, None
        self._thread = threading.Thread(target=self._read, args=(path, saved), daemon=True)
        self._thread.sleep = self._sleep
        self._thread.start()

    def _sleep(self, _=None):
        self._idle.release()
        self._go.acquire()
        if self._stopping:
            raise SystemExit

    def _read(self, path, saved):
        try:
            self._go.acquire()
            learned = 0
            for lines, start in FollowedFile(path, None).chunks(saved):
                learned = start.rows or learned
                ids = [int(line.split(",")[0]) for line in lines if line[:1].isdigit()]
                if ids[learned:]:
                    self.ids += ids[learned:]
                    self.position = replace(start, rows=len(ids))
                learned = max(learned - len(ids), 0)
        except SystemExit:
            pass
        except BaseException as error:
            self._failure = error
            self._idle.release(3)

    def catch_up(self):
        for _ in range(3):  # it pauses once when it finds the files changed
            self._go.release()
            self._idle.acquire()
        assert self._failure is None
        return self.ids

    def stop(self):
        self._stopping = True
        self._go.release(2)
        self._thread.join()


@pytest.fixture(autouse=True, scope="module")
def no_waiting():
    class Clock:
        @staticmethod
        def sleep(seconds):
            threading.current_thread().sleep()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(following, "time", Clock)
        yield


EVENTS = st.sampled_from(["rename", "copy", "gzip", "date", "read", "read", "restart", 1, 3, 400])


@given(st.lists(EVENTS, max_size=14))
def test_each_row_comes_once_through_rotations_and_restarts(tmp_path_factory, events):
    log, ids = Log(tmp_path_factory.mktemp("log")), []
    reader = Reader(log.path)
    for event in events:
        if event == "read":
            assert ids + reader.catch_up() == [*range(log.rows)]
        elif event == "restart":
            ids, saved = ids + reader.ids, reader.position
            reader.stop()
            reader = Reader(log.path, saved)
        elif isinstance(event, int):
            log.write(event)
        else:
            log.rotate(event)
    assert ids + reader.catch_up() == [*range(log.rows)]
    reader.stop()


@pytest.fixture
def followed(tmp_path):
    log = Log(tmp_path)
    log.write(3)
    reader = Reader(log.path)
    assert reader.catch_up() == [0, 1, 2]
    yield log, reader
    reader.stop()


def test_a_half_written_line_waits_for_its_end_or_for_a_rotation(followed):
    log, reader = followed
    log.append("12")
    assert reader.catch_up()[3:] == []
    log.append("34,1\r\n56,1")
    assert reader.catch_up()[3:] == [1234]
    log.rotate("rename")
    log.append("78,1\n")
    assert reader.catch_up()[3:] == [1234, 56, 78]


def test_a_writer_may_add_to_the_old_file_until_it_reopens(followed):
    log, reader = followed
    old = log.rotate("rename")
    reader.catch_up()
    log.write(2, old)
    log.write(2)
    assert reader.catch_up() == [*range(7)]


def test_a_file_that_is_deleted_or_emptied_is_followed_with_a_warning(followed, caplog):
    log, reader = followed
    log.path.unlink()
    reader.catch_up()
    log.write(2)
    assert reader.catch_up() == [*range(5)]
    os.truncate(log.path, 0)
    log.write(4)
    assert reader.catch_up() == [*range(9)]
    assert "is gone" in caplog.text


def test_other_logs_and_half_packed_copies_are_left_alone(followed):
    log, reader = followed
    old = log.rotate("rename")
    for name in ("rows-2.csv", "rows2.csv", "rows.csv.bak"):
        log.append("id,y\n99,1\n", old.with_name(name))
    old.with_name("rows.csv.1.gz").write_bytes(gzip.compress(old.read_bytes()))
    log.write(1)
    assert reader.catch_up() == [*range(4)]


def test_what_cannot_be_followed_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot read utf-16"):
        FollowedFile(tmp_path / "rows.csv", "utf-16")
    with pytest.raises(InputError, match="needs a file"):
        FollowedFile(tmp_path, None)


def piped(tmp_path, lines, saved=None):
    (path := tmp_path / "piped").write_text("\n".join(lines))
    return list(Pipe(path, None, False).chunks(saved))


@pytest.mark.parametrize(
    ("before", "after", "passed_over"),
    [
        (range(20_000), range(30_000), True),
        (range(20_000), [0, 1, *range(50, 30_000)], False),
        (range(20_000), range(5), False),
        ([0] * 90_000, [0] * 99_000, False),  # an idle machine
    ],
)
def test_a_pipe_that_starts_over_is_passed_over(tmp_path, before, after, passed_over):
    before, after = [*map(str, before)], [*map(str, after)]
    saved = replace(piped(tmp_path, before)[1].start, rows=7)
    chunks = piped(tmp_path, after, saved)
    first, rows = (saved.offset, 7) if passed_over else (0, 0)
    assert [line for chunk in chunks for line in chunk.lines] == after[first:]
    assert (chunks[0].start.offset, chunks[0].start.rows) == (first, rows)
    assert saved.offset > 0


def read_all(path, saved=None):
    reader = Reader(path, saved)
    for _ in range(3):
        ids = reader.catch_up()
    reader.stop()
    return ids, reader.position


@pytest.mark.parametrize("kind", ["folder", "damaged zip", "dead link"])
def test_an_old_file_that_cannot_be_opened_is_passed_over(kind, tmp_path, caplog):
    log, old = Log(tmp_path), tmp_path / "rows.csv.2"
    log.write(2)
    log.rotate("rename")
    log.write(2)
    if kind == "folder":
        (old / "inside").mkdir(parents=True)
    elif kind == "dead link":
        old.symlink_to(old)
    else:
        old.write_bytes(b"PK\x03\x04 cut short")
    assert read_all(log.path)[0] == [0, 1, 2, 3]
    assert ("rows.csv.2 is passed over" in caplog.text) == (kind != "dead link")


@pytest.mark.parametrize("count", [3, 20_000])
def test_copies_that_leave_the_log_as_it_is_repeat_no_row(count, tmp_path):
    log = Log(tmp_path)
    for name in ("rows.csv.9", "rows.csv.8"):
        log.write(count)
        log.append(log.path.read_text()[:-2], tmp_path / name)  # cut in the middle of a row
    log.write(count)
    ids, saved = read_all(log.path)
    assert ids == [*range(3 * count)]
    log.append(log.path.read_text(), tmp_path / "rows.csv.7")
    log.write(2)
    log.rotate("rename")
    log.write(2)
    assert ids + read_all(log.path, saved)[0] == [*range(log.rows)]


def test_an_idle_machines_files_are_alike_but_no_copies(tmp_path):
    log = Log(tmp_path)
    for _ in range(3):
        log.append("7,1\n" * 5)
        log.rotate("rename")
    log.append("7,1\n" * 5)
    assert len(read_all(log.path)[0]) == 20


def test_a_clock_that_steps_back_skips_no_file(tmp_path):
    log = Log(tmp_path)
    log._clock = 1000
    for _ in range(2):
        log.rotate("gzip")
        log.write(2)
    ids, saved = read_all(log.path)
    for step in (0, -900, 0):
        log.rotate("rename")
        log._clock += step
        log.write(2)
    assert sorted(ids + read_all(log.path, saved)[0]) == [*range(log.rows)]


def test_a_folder_that_is_mounted_late_is_waited_for(tmp_path, caplog):
    reader = Reader(tmp_path / "late/rows.csv")
    assert reader.catch_up() == []
    assert caplog.text.count("waiting for the folder") == 1
    (tmp_path / "late").mkdir()
    Log(tmp_path / "late").write(2)
    assert reader.catch_up() == [0, 1]
    reader.stop()
