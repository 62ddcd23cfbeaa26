"""Data files: what ten times the rows cost, and how soon a limit refuses."""

import gzip
import io
import json
import os
import resource
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

from benchmarks.measure import MB, ONE_THREAD, Bench, show

CAP_BYTES = 2**30
READ = """
import sys, time
from pathlib import Path
import openpyxl
from peergrad.base.errors import InputError
from peergrad.data.loading import load_data
from peergrad.data.section import DataSection

def memory(kind):
    return 1024 * int(Path("/proc/self/status").read_text().partition(kind)[2].split()[0])

seconds, before = time.process_time(), memory("VmRSS:")
try:
    rows = load_data(DataSection(source=sys.argv[1], labels=sys.argv[2] or None), None, 1).rows
except InputError:
    rows = -1
print(rows, time.process_time() - seconds, memory("VmHWM:") - before)
"""
NAMES = [*"abcdefgh", "site", "failed"]


def _rows(count):
    rng = np.random.default_rng(0)
    numbers = rng.normal(50, 9, (count, 8)).round(2).tolist()
    return [[*row, f"site {k % 7}", "ny"[k % 2]] for k, row in enumerate(numbers)]


def _records(count):
    return [dict(zip(NAMES, row, strict=True)) for row in _rows(count)]


def _csv(count):
    return "".join(",".join(map(str, row)) + "\n" for row in [NAMES, *_rows(count)]).encode()


def _arff(count):
    kinds = [*["real"] * 8, "string", "{n,y}"]
    head = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(NAMES, kinds, strict=True))
    return f"@relation r\n{head}@data\n".encode() + _csv(count).partition(b"\n")[2]


def _leaf(count):
    rows = _rows(count)
    own = {f"u{k}": {"x": [row[:8] for row in rows[k::50]]} for k in range(50)}
    own = {user: each | {"y": [k % 2 for k in range(len(each["x"]))]} for user, each in own.items()}
    return json.dumps({"users": [*own], "user_data": own}).encode()


def _workbook(count, sheet=None):
    """With `sheet` in place of the markup of its rows."""
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    rows = book.create_sheet()
    for row in [NAMES, *_rows(count)]:
        rows.append(row)
    book.save(content := io.BytesIO())
    if sheet is None:
        return content.getvalue()
    plain = zipfile.ZipFile(content)
    with zipfile.ZipFile(changed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, 1) as archive:
        for name in plain.namelist():
            start, mark, end = plain.read(name).partition(b"</sheetData>")
            archive.writestr(name, start + (sheet if mark else b"") + mark + end)
    return changed.getvalue()


def _images(count):
    return np.random.default_rng(0).integers(0, 256, (count, 14, 14), dtype=np.uint8)


def _idx(shape, values=b""):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + values


def _npz(images):
    np.savez(content := io.BytesIO(), X=images, y=np.arange(len(images)) % 2)
    return content.getvalue()


WRITERS = {
    "csv": _csv,
    "jsonl": lambda count: "\n".join(map(json.dumps, _records(count))).encode(),
    "json": lambda count: json.dumps(_records(count)).encode(),
    "leaf": _leaf,
    "arff": _arff,
    "xlsx": _workbook,
    "idx": lambda count: _idx((count, 14, 14), _images(count).tobytes()),
    "npz": lambda count: _npz(_images(count)),
}
_FAR_CELLS = b"".join(b'<row r="%d"><c r="XFD%d"/></row>' % (k, k) for k in range(9, 2000))
#: How to make each file, and words of its refusal.
PAST_A_LIMIT = {
    "deep.jsonl": (lambda: (b'{"a":1}\n' * 9) + b'{"a":' * 33 + b"1" + b"}" * 33, "32 levels"),
    "deep.json": (lambda: b"[" * 10**7, "32 levels"),
    "keys.jsonl": (lambda: b"".join(b'{"k%d":1}\n' % k for k in range(10**5)), "different keys"),
    "packed.json": (
        lambda: gzip.compress(b"[[1,2],") + gzip.compress(b" " * 2**24) * 99,
        "expands",
    ),
    "wide.arff": (lambda: b"@attribute a real\n" * 200_001, "200,001 columns"),
    "deep.xlsx": (lambda: _workbook(3, b"<a>" * 10**6), "32 levels"),
    "long.xlsx": (lambda: _workbook(3, b'<row r="99999999"/>'), "which is the limit"),
    "cells.xlsx": (lambda: _workbook(3, _FAR_CELLS), "which is the limit"),
    "claims.idx": (lambda: _idx((10**6, 999, 999)), "the limit is 500,000,000"),
    "axes.idx": (lambda: _idx((2,) * 9), "9 axes"),
    "axes.npz": (lambda: _npz(np.zeros((2,) * 9)), "9 axes"),
}
LARGE = {  # too slow to make for a test
    "large.json": lambda: b"[" + b"[1,2]," * 90_000_000,
    "many.json": lambda: b"[" + b"[]," * 100_000_000,
    "packed.xlsx": lambda: _workbook(3, b" " * 2**29),
}


def _read(path: Path, labels: Path | None = None) -> tuple[int, float, float]:
    """The rows, or -1 if refused; CPU seconds; and the peak's bytes beyond those at the start."""
    printed = subprocess.check_output(
        [sys.executable, "-P", "-c", READ, os.fspath(path), os.fspath(labels or "")],
        env=ONE_THREAD,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES)),
    ).split()
    return int(printed[0]), float(printed[1]), float(printed[2])


def data_files(bench: Bench) -> None:
    for name, write in WRITERS.items():
        figures = []
        for count in (5_000, 50_000):
            path, labels = bench.scratch / name, bench.scratch / "labels" if name == "idx" else None
            path.write_bytes(write(count))
            if labels:
                labels.write_text("0\n1\n" * (count // 2))
            figures.append(np.median([_read(path, labels) for _ in range(bench.runs)], axis=0))
            assert figures[-1][0] == count
        (_, *small), (_, *large) = figures
        note = f"{large[0]:.2f} s"
        show(f"{name}: CPU, 50,000 rows / 5,000", large[0] / small[0], at_most=12, note=note)
        show(f"{name}: memory", large[1] / small[1], at_most=12, note=f"{large[1] / MB:.0f} MB")
    for name, make in ({name: own[0] for name, own in PAST_A_LIMIT.items()} | LARGE).items():
        (path := bench.scratch / "refused").write_bytes(make())
        rows, seconds, peak = _read(path)
        assert rows == -1, name
        show(f"{name}: CPU seconds to refuse", seconds, at_most=10, note=f"{peak / MB:.0f} MB")
