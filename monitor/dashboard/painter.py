"""What the viewer has chosen to see, and each panel's lines for it."""

from itertools import cycle

from rich.text import Text

from peergrad.learning.arrays import Array
from peergrad.monitor.dashboard.headline import event_lines, rule
from peergrad.monitor.dashboard.picture import Link, Node, Picture
from peergrad.monitor.dashboard.plot import VIEWS, draw_plot, views
from peergrad.monitor.dashboard.sketch import draw_graph
from peergrad.monitor.dashboard.tables import Table, fault_content, link_content, node_content

Size = tuple[int, int]


class Painter:
    def __init__(self, picture: Picture, colour: bool) -> None:
        self._picture, self._colour = picture, colour
        self.tables = {
            "nodes": Table(node_content),
            "links": Table(link_content),
            "faults": Table(fault_content),
        }
        self._turns = cycle(self.tables)
        self.table_name = next(self._turns)
        self.whole = False
        self.positions: Array | None = None  # once the graph is laid out, if it is small enough
        self._view = 0
        self._nodes: list[Node] = []

    @property
    def table(self) -> Table:
        return self.tables[self.table_name]

    @property
    def node(self) -> int | None:
        return self.tables["nodes"].chosen  # type: ignore[no-any-return]

    @property
    def link(self) -> Link | None:
        return self.table.chosen if self.table_name == "links" else None

    @property
    def metric(self) -> str:
        known = views(self._picture)
        return known[self._view % len(known)]

    def next_table(self) -> None:
        self.table_name = next(self._turns)

    def next_view(self) -> None:
        self._view += 1

    def look(self) -> list[Node]:
        """Take stock of the nodes, before the panels are drawn."""
        picture = self._picture
        self._nodes = nodes = picture.nodes()
        cut, dead = picture.cut(), {node.number for node in nodes if node.state == "dead"}
        if cut or dead:
            whole = (link for link in picture.links() if link not in cut and dead.isdisjoint(link))
            joined = {end for link in whole for end in link}
            for node in nodes:
                if node.state == "learning" and node.number not in joined:
                    nodes[node.number] = node._replace(state="cut off")
        return nodes

    def plot_key(self, size: Size) -> tuple[object, ...]:
        """What the viewer decides of the plot. It is drawn at once when this changes."""
        return self.metric, self.node, self.whole, size

    def plot(self, size: Size) -> list[Text]:
        summed = self.metric == "expected_regret"  # its recent part is all but flat
        whole = self.whole or summed
        lines = draw_plot(self._picture, self.metric, self.node, whole, size, self._colour)
        hint = "v view" if summed else f"v view  w {'recent' if whole else 'whole'}"
        return [
            rule(Text.assemble((VIEWS[self.metric], "bold"), " by round"), hint, size[0]),
            *lines,
        ]

    def rows(self, size: Size) -> list[Text]:
        lines = self.table.draw(self._picture, self._nodes, size)
        tabs = (
            Text(f"[{name}]", "bold") if name == self.table_name else Text(name, "dim")
            for name in self.tables
        )
        title, position = Text(" ").join(tabs), self.table.position
        roomy = title.cell_len + len(position) + 10 <= size[0]
        return [rule(title, f"tab {position}".strip() if roomy else position, size[0]), *lines]

    def graph_key(self, size: Size) -> tuple[object, ...]:
        states = [node.state for node in self._nodes]
        picture = self._picture
        return (
            states,
            picture.cut(),
            picture.trial,
            self.link or self.node,
            size,
            self.positions is None,
        )

    def graph(self, size: Size) -> list[Text]:
        chosen = set(self.link or ([] if self.node is None else [self.node]))
        lines = draw_graph(self._picture, self._nodes, self.positions, chosen, size)
        cut = len(self._picture.cut())
        hint = f"{cut} link{'s' * (cut > 1)} cut" if cut else ""
        return [rule(Text("network", "bold"), hint, size[0]), *lines]

    def events(self, size: Size, minor: bool = False) -> list[Text]:
        lines = event_lines(self._picture, size[1], minor)
        return [
            rule(
                Text.assemble(("events", "bold"), " by round"),
                "esc closes" if minor else "e more",
                size[0],
            ),
            *lines,
        ]
