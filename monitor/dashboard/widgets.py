"""A widget that shows lines of text, and repaints only those that changed."""

from rich.segment import Segment
from rich.text import Text
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


class Panel(Widget):
    """It takes `Text`, in which nothing is markup."""

    ALLOW_SELECT = False

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self.lines: list[Text] = []

    @property
    def room(self) -> tuple[int, int]:
        """Below its heading."""
        return self.size.width, max(self.size.height - 1, 0)

    def show(self, lines: list[Text]) -> None:
        before, self.lines = self.lines, lines
        for y in range(max(len(before), len(lines))):
            if _look(before[y : y + 1]) != _look(lines[y : y + 1]):
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        line, style = self.lines[y] if y < len(self.lines) else Text(), self.rich_style
        own = self.app.console.get_style(line.style or "none")
        segments = Segment.apply_style(line.render(self.app.console), style + own)
        return Strip(segments).adjust_cell_length(self.size.width, style)


def _look(lines: list[Text]) -> list[object]:
    return [(line.plain, line.style, line.spans) for line in lines]
