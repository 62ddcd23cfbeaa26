"""Parquet files, read by DuckDB."""

import glob
import json
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from peergrad.base.errors import InputError
from peergrad.base.files import scratch_folder
from peergrad.base.text import printable
from peergrad.data import limits
from peergrad.data.reading.cells import KEPT_CHARS
from peergrad.data.reading.formats.base import DataFile, DataFormat
from peergrad.data.reading.rows import Column, Rows, table

_NUMERIC_TYPES = ("INT", "FLOAT", "DOUBLE", "DECIMAL")
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}


class Parquet(DataFormat):
    name = "parquet"
    rank = 0

    def recognises(self, file: DataFile) -> bool:
        return file.first_bytes.startswith(b"PAR1\x15")

    def read(self, file: DataFile) -> Rows:
        return _read_parquet(file.origin, file.path)


def _read_parquet(origin: str, path: Path) -> Rows:
    import duckdb

    # DuckDB is only ever given a name of ours, never a user's path or a URL.
    with (
        scratch_folder() as folder,
        duckdb.connect(config=_CONFIG | {"temp_directory": f"{folder}/spill"}) as database,
    ):
        database.execute("SET enable_progress_bar = false")
        database.execute("SET TimeZone = 'UTC'")  # not this machine's
        link = Path(folder, "data.parquet")
        link.symlink_to(path.absolute())
        name = glob.escape(str(link))
        try:
            stored = database.read_parquet(name, hive_partitioning=False)
            sizes = database.execute(
                "SELECT sum(num_values), sum(total_uncompressed_size) FROM parquet_metadata(?)",
                [name],
            ).fetchall()
            described = database.execute(
                "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'", [name]
            ).fetchall()
            cells, unpacked = (int(size or 0) for size in sizes[0])
            limits.check_shape(origin, cells // len(stored.columns), len(stored.columns))
            limits.check_expansion(origin, path.stat().st_size, max(unpacked, 8 * cells))
            selected = [
                f"coalesce(#{number}::DOUBLE, 'nan') AS c{number}"
                if _is_numeric(str(kind))
                else f"coalesce(left(#{number}::VARCHAR, {KEPT_CHARS}), '') AS c{number}"
                for number, kind in enumerate(stored.types, 1)
            ]
            arrays = [
                np.asarray(a) for a in stored.project(", ".join(selected)).fetchnumpy().values()
            ]
        except duckdb.Error as error:
            problem = printable(str(error).partition("\n")[0][:300]).replace(str(link), path.name)
            raise InputError(f"{origin} can't be read as Parquet: {problem}") from None
        zones = _zones(origin, described[0][0]) if described else {}
        columns = [
            Column.of_numbers(array)
            if array.dtype.kind == "f"
            else _on_clock(Column.of_texts(array), zones.get(name))
            for name, array in zip(stored.columns, arrays, strict=True)
        ]
        kept = [not name.startswith("__index_level_") for name in stored.columns]  # from pandas
        return table(
            origin,
            [column for column, keep in zip(columns, kept, strict=True) if keep],
            [name for name, keep in zip(stored.columns, kept, strict=True) if keep],
        )


def _zones(origin: str, description: bytes) -> dict[str, tzinfo | None]:
    """Parquet stores a zoned time in UTC, and pandas notes the zone that it was in."""
    try:
        names = {
            column["field_name"]: (column.get("metadata") or {}).get("timezone")
            for column in json.loads(description)["columns"]
        }
        return {
            column: datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
            for column, zone in names.items()
            if zone
        }
    except (ValueError, LookupError, TypeError, AttributeError, OSError, RecursionError) as error:
        raise InputError(
            f"{origin} has time zones that can't be read: {printable(error)[:200]}.\n"
            "Save its times with a zone such as Europe/Paris, or with none."
        ) from None


def _on_clock(column: Column, zone: tzinfo | None) -> Column:
    def local(word: str) -> str:
        with suppress(ValueError, OverflowError):  # such as "infinity"
            if (moment := datetime.fromisoformat(word)).tzinfo:
                return moment.astimezone(zone).isoformat(" ")
        return word

    return column if zone is None else replace(column, words=[*map(local, column.words)])


def _is_numeric(kind: str) -> bool:
    base = kind.partition("(")[0].removesuffix("EGER")
    return base.endswith(_NUMERIC_TYPES) and not kind.endswith("]")
