"""Users' text stays text, on a terminal and in a spreadsheet."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: object, keep_lines: bool = False) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else ascii(char)[1:-1]
        for char in str(text)
    )


def cell(value: object) -> object:
    """A CSV cell that no spreadsheet takes for a formula. Numbers stay numbers."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
