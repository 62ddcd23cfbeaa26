"""Graphviz's DOT language.

networkx would use pydot, which is far too slow for the stated limits, and then drops the edges of
subgraphs. So the grammar is read here.
"""

import re
from collections.abc import Iterator
from itertools import product

from peergrad.base.errors import InputError
from peergrad.graphs.network import MAX_EDGES, MAX_NODES, Topology, check_size
from peergrad.graphs.readers.declared import Declared, check_nesting

_WORD = r"-?[\w.\xa1-\U0010ffff]++"
_TOKEN = re.compile(
    r"(?P<skip>//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|(?m:^)#[^\n]*)|(?P<open>\{)|(?P<close>\})"
    r'|(?P<item>"(?:[^"\\]++|\\(?s:.))*+"|<(?:[^<>]++|<[^<>]*+>)*+>|--|->'
    rf"|{_WORD}|\S)"
)
_KEYWORDS = {"strict", "graph", "digraph", "subgraph", "node", "edge"}


def read_dot(text: str, directed: bool) -> Topology:
    check_nesting(text, _TOKEN, "words and marks")
    # A label is for display, and often many nodes have the same. So the ids are the names.
    return _Parser(text).graph().topology(directed, labelled=False)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._found = text, Declared()
        self._tokens: Iterator[re.Match[str]] = (
            token for token in _TOKEN.finditer(text) if not token["skip"]
        )
        self._token, self._at, self._operator = "", 0, "--"
        self._of_edges: dict[str, str] = {}  # the attributes that `edge [...]` has set
        self._next()

    def graph(self) -> Declared:
        self._take("strict")
        if self._take("digraph"):
            self._operator = "->"
        else:
            self._expect("graph")
        if self._token != "{":
            self._name()
        self._block()
        self._take(";")
        if self._token:
            raise self._refusal("the end of the file; save one graph")
        return self._found

    def _block(self) -> dict[str, None]:
        """The nodes between two braces, in order."""
        self._expect("{")
        members: dict[str, None] = {}
        outside = self._of_edges
        while not self._take("}"):
            if self._take("edge"):
                self._of_edges = self._of_edges | self._attributes()
            elif self._take("graph") or self._take("node"):
                self._attributes()
            else:
                self._statement(members)
            self._take(";")
        self._of_edges = outside
        return members

    def _statement(self, members: dict[str, None]) -> None:
        found, links = self._found, list[tuple[str, str]]()
        members |= (starts := self._nodes())
        while self._take(self._operator):
            members |= (ends := self._nodes())
            count = len(found.edges) + len(found.arrows) + len(links) + len(starts) * len(ends)
            if count > 2 * MAX_EDGES:
                check_size(1, count)
            links += product(starts, ends)
            starts = ends
        attributes = self._of_edges | self._attributes()
        found.weighted |= bool(links) and attributes.get("weight", "1") not in ("1", "1.0")
        match attributes.get("dir", "none" if self._operator == "--" else "forward").lower():
            case "both" | "none":
                found.edges += links
            case "back":
                found.arrows += [(end, start) for start, end in links]
            case _:
                found.arrows += links

    def _nodes(self) -> dict[str, None]:
        """One end of an edge: a subgraph, or nodes with commas between. A setting has none."""
        if self._take("subgraph") and self._token != "{":
            self._name()
        if self._token == "{":
            return self._block()
        members: dict[str, None] = {}
        while not members or self._take(","):
            name = self._name()
            if self._take("="):
                self._name()
                return {}
            while self._take(":"):  # a port
                self._name()
            members[name] = None
            self._found.nodes.setdefault(name, {})
            if len(self._found.nodes) > MAX_NODES:
                check_size(len(self._found.nodes), 0)
        return members

    def _attributes(self) -> dict[str, str]:
        attributes = {}
        while self._take("["):
            while not self._take("]"):
                key = self._name()
                attributes[key] = self._name() if self._take("=") else ""
                self._take(",")
                self._take(";")
        return attributes

    def _name(self) -> str:
        token = self._token
        if len(token) > 1 and token[0] in '"<':
            self._next()
            name = token[1:-1].replace("\\\n", "").replace('\\"', '"')
            while self._take("+"):
                name += self._next()[1:-1].replace('\\"', '"')
            return name
        if not re.fullmatch(_WORD, token) or token.lower() in _KEYWORDS:
            raise self._refusal("a name")
        return self._next()

    def _next(self) -> str:
        taken, token = self._token, next(self._tokens, None)
        self._token, self._at = (token[0], token.start()) if token else ("", len(self._text))
        return taken

    def _take(self, word: str) -> bool:
        return self._token.lower() == word and bool(self._next())

    def _expect(self, word: str) -> None:
        if not self._take(word):
            raise self._refusal(repr(word))

    def _refusal(self, expected: str) -> InputError:
        line = self._text.count("\n", 0, self._at) + 1
        found = repr(self._token[:40]) if self._token else "the end of the file"
        return InputError(f"line {line}: not valid DOT: found {found}, and expected {expected}.")
