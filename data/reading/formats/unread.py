"""Formats that are not read. They are named, or they would be taken for a broken table."""

import re
from collections.abc import Sequence

from peergrad.base.errors import InputError
from peergrad.data.reading.formats.base import DataFile

_TABLE = "Save its table as CSV or Parquet"
_ARRAYS = "Save its arrays with numpy.savez(path, X=features, y=labels)"
_ARCHIVE = "Unpack it, and name one file; or use gzip, bzip2, xz or zip"

_BY_START = {
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", _ARCHIVE),
    rb"\x04\x22\x4d\x18": ("compressed with LZ4", _ARCHIVE),
    rb"7z\xbc\xaf": ("a 7-Zip archive", _ARCHIVE),
    rb"Rar!\x1a": ("a RAR archive", _ARCHIVE),
    rb".{257}ustar[ \0]{1,2}\0|.{257}ustar\x0000": ("a tar archive", _ARCHIVE),
    rb"PK\x03\x04|\x1f\x8b\x08": ("an archive inside an archive", _ARCHIVE),
    rb"PAR1\x15": ("a Parquet file inside an archive", "Unpack it"),
    rb"\xd0\xcf\x11\xe0": ("an old or encrypted Excel workbook", "Save it as .xlsx or CSV"),
    rb"\x93NUMPY": ("a single NumPy array", _ARRAYS),
    rb"MATLAB \d\.\d MAT": ("a MATLAB file", _ARRAYS),
    rb"\x89HDF": ("an HDF5 file", _ARRAYS),
    rb"CDF[\x01\x02\x05]": ("a NetCDF file", _ARRAYS),
    rb"\x80[\x02-\x05]": ("a Python pickle, which could run code", _TABLE),
    rb"SQLite format 3\0": ("an SQLite database", _TABLE),
    rb"ARROW1\0|FEA1\0": ("an Arrow or Feather file", _TABLE),
    rb"Obj\x01": ("an Avro file", _TABLE),
    rb"ORC[\0-\x08\n\x11]": ("an ORC file", _TABLE),
    rb"\$FL[23]@": ("an SPSS file", _TABLE),
    rb"<stata_dta>": ("a Stata file", _TABLE),
    rb"RD[XA][23]\n|X\n\0\0\0": ("an R data file", _TABLE),
    rb"%PDF-": ("a PDF document", _TABLE),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": ("a single picture", _ARRAYS),
    rb"RIFF....WAVE": ("a sound recording", _ARRAYS),
    rb"%%MatrixMarket": ("a Matrix Market file", "Save it with scipy.sparse.save_npz"),
    rb"(\xef\xbb\xbf)?\s*<(\?xml|(?i:!doctype|html))": ("an XML or HTML document", _TABLE),
    rb"(#[^\n]*\n|\s)*+@(?i:problemName)": ("a time series file of sktime", _TABLE),
}
_BY_ROW = {
    r"(\S+ ){1,3}\S*\|\w* +[^\s|]+( +\|?[^\s|]*)*+(?<!\|)": (
        "in Vowpal Wabbit's format",
        "Save it as LIBSVM, with a number for each feature, or as CSV",
    ),
    r"\d+(, ?\d+)+( \d+:\S+)+": (
        "LIBSVM with several labels in a row",
        "Keep one label in each row",
    ),
    r"\w+(,[\w.-]+=[^\s,]+)* [\w.-]+=[^\s,]+(,[\w.-]+=[^\s,]+)*( \d+)?": (
        "in InfluxDB's line protocol",
        "Export it as CSV or JSON Lines",
    ),
    r'[\w.-]+=("[^"]*"|\S*)( [\w.-]+=("[^"]*"|\S*))+': (
        "a log of key=value pairs",
        "Save it as JSON Lines or CSV",
    ),
}
SHARE_OF_ROWS = 0.3  # a file with several labels has rows with one as well


def refuse_unread(file: DataFile) -> None:
    for start, (what, fix) in _BY_START.items():
        if re.match(start, file.head, re.DOTALL):
            raise InputError(f"{file.origin} is {what}. That format is not read.\n{fix}.")
    if file.hints.separator is None:
        refuse_unread_rows(file.origin, file.first_lines)


def refuse_unread_rows(origin: str, first_lines: Sequence[str]) -> None:
    rows = [line.strip() for line in first_lines[:50] if line.strip()]
    rows = [row if len(row) < 300 else row[:300].rpartition(" ")[0] for row in rows]
    for pattern, (what, fix) in _BY_ROW.items():
        found = [row for row in rows if re.fullmatch(pattern, row)]
        if len(found) > SHARE_OF_ROWS * len(rows) and not _is_barred_table(found):
            raise InputError(
                f"{origin} is {what}. That format is not read.\n"
                f'{fix}. If it is a table, set data.format = "table".'
            )


def _is_barred_table(rows: list[str]) -> bool:
    """Vowpal Wabbit's bars are followed by a namespace, or by features with their values."""
    marked = r" \|[A-Za-z]\w* |\| [^|]*[^\s\d:]:[-+.\d]|\| (\d+:[-+.\d]+ ?)+$"
    return all("|" in row for row in rows) and not all(re.search(marked, row) for row in rows)
