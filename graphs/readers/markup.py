"""GraphML, GEXF and GML: networkx parses them, once they are known to be within the limits."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any
from xml.parsers import expat

import networkx as nx

from peergrad.base.errors import InputError
from peergrad.graphs.network import MAX_NODES, Topology
from peergrad.graphs.readers.declared import MAX_DEPTH, MAX_ELEMENTS, check_nesting, from_networkx

_GML_TOKEN = re.compile(r'"[^"]*"|#[^\n]*|(?P<open>\[)|(?P<close>\])|(?P<item>[A-Za-z]\w*)')
_GML_GRAPH = re.compile(r'"[^"]*"|#[^\n]*|(?P<start>\bgraph\s*\[)')
# Programs spell it in many ways, and networkx knows a few. All versions agree on what is read here.
_GEXF_NAMESPACE = re.compile(
    rb"""(xmlns(?::\w+)?\s*=\s*["'])https?://(?:www\.)?gexf\.net/+1\.\d\w*"""
)
_GRAPH_STARTS = {("graph", parent) for parent in ("graphml", "gexf", "node", "edge")}
_GRAPH_STARTS |= {("nodes", "node"), ("edges", "node")}


def read_graphml(content: bytes, directed: bool) -> Topology:
    _XmlCheck("GraphML").run(content)
    return _read(
        "GraphML", lambda: nx.read_graphml(io.BytesIO(content), force_multigraph=True), directed
    )


def read_gexf(content: bytes, directed: bool) -> Topology:
    _XmlCheck("GEXF").run(content)
    content = _GEXF_NAMESPACE.sub(rb"\1http://www.gexf.net/1.2draft", content)
    return _read("GEXF", lambda: nx.read_gexf(io.BytesIO(content)), directed)


def read_gml(text: str, directed: bool) -> Topology:
    check_nesting(text, _GML_TOKEN, "keys and lists")
    # networkx refuses repeated edges unless the file announces them, which few do.
    start = next((token.end() for token in _GML_GRAPH.finditer(text) if token["start"]), 0)
    lines = f"{text[:start]} multigraph 1 {text[start:]}".splitlines()
    return _read("GML", lambda: nx.parse_gml(lines, label="id"), directed)


def _read(name: str, parse: Callable[[], Any], directed: bool) -> Topology:
    try:
        with warnings.catch_warnings(action="ignore"):  # about ports and untyped keys
            graph = parse()
    except Exception as error:  # networkx lets many kinds through on a malformed file
        cause = re.sub(r"at \((\d+), (\d+)\)", r"on line \1", str(error))
        cause = cause if len(cause) < 160 else f"{cause[:100]} ... {cause[-40:]}"
        raise InputError(f"this is not valid {name}: {repr(cause)[1:-1]}.") from None
    return from_networkx(graph, labelled=True, directed=directed)


class _XmlCheck:
    """One streaming pass for the limits, and for what networkx would pass over in silence."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.StartDoctypeDeclHandler = self._doctype
        self._open: list[str] = []
        self._elements = self._graphs = 0
        self._nodes: set[str | None] = set()
        self._first_use: dict[str | None, int] = {}

    def run(self, content: bytes) -> None:
        try:
            self._parser.Parse(content, True)
        except InputError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:  # the last two: encodings
            raise InputError(f"this is not valid {self._name}: {error}.") from None
        for node, line in self._first_use.items():
            if node not in self._nodes:
                raise InputError(f"line {line}: this edge ends at {node!r}, which is not a node.")

    def _refuse(self, cause: str) -> None:
        raise InputError(f"line {self._parser.CurrentLineNumber}: {cause}")

    def _doctype(self, name: str, system: str | None, public: str | None, inline: bool) -> None:
        if inline:
            self._refuse("XML entities can expand without end; remove the DOCTYPE's declarations.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, parent = tag.rpartition(":")[2], self._open[-1] if self._open else None
        self._open.append(tag)
        self._elements += 1
        if len(self._open) > MAX_DEPTH:
            self._refuse(f"elements are nested more than {MAX_DEPTH} deep.")
        if self._elements > MAX_ELEMENTS:
            self._refuse(f"the file has over {MAX_ELEMENTS:,} elements; save it as an edge list.")
        if parent is None and tag != self._name.lower():
            self._refuse(f"this XML is {tag[:40]!r}, not {self._name}; export it as GraphML.")
        if (tag, parent) in _GRAPH_STARTS:
            self._graphs += 1
            if self._graphs > 1:
                self._refuse("a second or nested graph begins here; save one graph, ungrouped.")
        elif tag == "hyperedge":
            self._refuse("a hyperedge begins here; only edges between two nodes are read.")
        elif tag == "node" and parent in ("graph", "nodes"):
            self._add_node(attributes.get("id"))
        elif tag == "edge" and parent in ("graph", "edges"):
            for end in ("source", "target"):
                self._first_use.setdefault(attributes.get(end), self._parser.CurrentLineNumber)

    def _add_node(self, node: str | None) -> None:
        if node is None or node in self._nodes:
            self._refuse("each node needs an id of its own.")
        self._nodes.add(node)
        if len(self._nodes) > MAX_NODES:
            self._refuse(f"the graph has more than {MAX_NODES:,} nodes, which is the limit.")

    def _end(self, tag: str) -> None:
        self._open.pop()
