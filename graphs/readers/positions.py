"""Positions of nodes, linked wherever two lie within a radius."""

from peergrad.data.reading.rows import parse_cell
from peergrad.graphs.network import Topology, check_size, named, within_radius
from peergrad.graphs.readers.declared import COORDINATES
from peergrad.graphs.readers.rows import (
    MAX_TITLE_ROWS,
    TextRow,
    TextRows,
    check_width,
    number,
    numbers,
    skipped,
)

_LAYOUTS = 'Rows are "x y", "id x y" or "id x y z", or as a header with x and y says.'
_ID_HEADERS = ("id", "name", "node", "label")


def read_positions(table: TextRows, radius: float) -> Topology:
    rows, width = table.rows, table.width
    top = _top(table)
    header, body = rows[top - 1] if top else None, rows[top:]
    units = [row for row in body[:1] if header and _are_units(row)]
    body = body[len(units) :]
    check_size(len(body), 0)
    check_width(body, width, f"{_LAYOUTS} Quote a name that holds a space.")
    titles = _titles(header) if header and len(header.cells) == width else []
    columns = _coordinate_columns(titles)
    if columns is None:
        if header and "x" in _titles(header):
            raise header.refuse(
                f"the rows do not have an x and a y under {header.quoted()}.\n{_LAYOUTS}"
            )
        if not 2 <= width <= 4:
            raise body[0].refuse(f"{body[0].quoted()} is not a position.\n{_LAYOUTS}")
        columns = [0, 1] if width == 2 else list(range(1, width))
        notes = skipped(rows[:top] + units)
        if width == 4:
            notes.append("took the four columns for id, x, y and z")
    else:
        notes = skipped(rows[: top - 1] + units)
        if titles[columns[0]] != "x":
            notes.append("distances and graph.radius are in degrees, as on a flat map")
    points = numbers(body, columns)
    if abs(points).max() > 1e100:  # squared distances must not overflow
        raise body[int(abs(points).max(axis=1).argmax())].refuse("a coordinate is beyond 1e100.")
    others = [column for column in range(width) if column not in columns]
    ids = [titles.index(title) for title in _ID_HEADERS if title in titles] or others
    names = _names(body, ids[0]) if ids else range(len(body))
    return named(names, within_radius(points, radius), points[:, :2]).noting(*notes)


def _are_units(row: TextRow) -> bool:
    """Unlike a node whose place is blank or n/a."""
    worded = len(row.cells) > 1 and isinstance(parse_cell(row.cells[-1]), str)
    return worded and all(number(cell) is None for cell in row.cells)


def has_coordinate_header(table: TextRows) -> bool:
    top = _top(table)
    titles = _titles(table.rows[top - 1]) if top and table.width > 2 else []
    placed = sum(number(cell) is not None for cell in table.rows[-1].cells) > 1
    return placed and len(titles) == table.width and _coordinate_columns(titles) is not None


def _coordinate_columns(titles: list[str]) -> list[int] | None:
    for axes in (("x", "y", "z"), *COORDINATES):
        if all(axis in titles for axis in axes):
            return [titles.index(axis) for axis in axes]
    return None


def _top(table: TextRows) -> int:
    """The number of rows above the positions. One with a number in its place is a broken row."""
    width = table.width
    for top, row in enumerate(table.rows[: MAX_TITLE_ROWS + 1]):
        numeric = [number(cell) is not None for cell in row.cells]
        if (len(numeric) == width and any(numeric[-2:])) or 2 * sum(numeric) > len(numeric):
            return top
        if len(numeric) == width and sum(numeric) >= 2:
            return top
        if len(numeric) == width and _coordinate_columns(_titles(row)):
            return top + 1
    return 0


def _titles(header: TextRow) -> list[str]:
    """Without case or units: "X (m)" and "x_m" are x."""
    spaced = [cell.lower().replace("_", " ").replace("(", " ").split() for cell in header.cells]
    return [words[0] if words else "" for words in spaced]


def _names(body: list[TextRow], column: int) -> list[str]:
    first_line: dict[str, int] = {}
    for row in body:
        name = row.cells[column]
        value = number(name) if "." in name or "," in name else None
        if not name or (value is not None and value % 1):
            raise row.refuse(f"{name[:40]!r} cannot be a node's id.\n{_LAYOUTS}")
        name = name if value is None else str(int(value))
        if name in first_line:
            raise row.refuse(
                f"node {name[:40]!r} already has a position, on line {first_line[name]}.\n"
                + _LAYOUTS
            )
        first_line[name] = row.line
    return list(first_line)
