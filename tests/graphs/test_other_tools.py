"""Files of Gephi, Graphviz, METIS and SNDlib."""

import networkx as nx
import pytest

from peergrad.base.errors import InputError
from peergrad.graphs.readers import read_graph


@pytest.fixture
def read(tmp_path):
    def read(text, name="graph.txt", **keys):
        (tmp_path / name).write_text(text)
        return read_graph(tmp_path / name, **keys)

    return read


def arrows(graph):
    return {f"{graph.names[a]}{graph.names[b]}" for a, b in graph.arrows.tolist()}


GEXF = """<?xml version="1.0" encoding="UTF-8"?>
<gexf xmlns="{0}" version="1.3" xmlns:viz="{0}/viz">
  <meta lastmodifieddate="2020-01-01"><creator>Gephi</creator></meta>
  <graph defaultedgetype="undirected" mode="static">
    <nodes>
      <node id="0" label="a"><viz:position x="1.5" y="2.0"/><viz:color r="9" g="9" b="9"/></node>
      <node id="1" label="b"><viz:position x="3.0" y="4.0"/></node>
      <node id="2" label="c"><viz:position x="5.0" y="0.5"/></node>
    </nodes>
    <edges><edge id="0" source="0" target="1"/><edge id="1" source="1" target="2"/></edges>
  </graph>
</gexf>"""


@pytest.mark.parametrize(
    "namespace",
    [
        "http://www.gexf.net/1.3",
        "http://gexf.net/1.3",
        "http://gexf.net/1.2",
        "http://www.gexf.net/1.2draft",
        "http://www.gexf.net/1.1draft",
    ],
)
def test_gexf_of_any_version_keeps_its_names_and_places(read, namespace):
    graph = read(GEXF.format(namespace))
    assert arrows(graph) == {"ab", "ba", "bc", "cb"}
    assert graph.positions.tolist() == [[1.5, 2.0], [3.0, 4.0], [5.0, 0.5]]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("digraph { a -> b [dir=both]; b -> c }", "ab ba bc"),
        ('digraph { a -> b -> c [dir="none"] }', "ab ba bc cb"),
        ("digraph { a -> b [dir=back]; b -> c }", "ba bc"),
        ("digraph { edge [dir=both]; a -> b; b -> c [dir=forward] }", "ab ba bc"),
        ("digraph { { edge [dir=both]; a -> b } b -> c }", "ab ba bc"),
        ("graph { a -- b; b -- c [dir=forward] }", "ab ba bc"),
    ],
)
def test_dot_arrows_point_as_they_are_drawn(read, text, wanted):
    assert arrows(read(text, directed=True)) == set(wanted.split())
    assert arrows(read(text)) == {"ab", "ba", "bc", "cb"}


@pytest.mark.parametrize("graph", [nx.cycle_graph(7), nx.wheel_graph(5), nx.path_graph(3)])
@pytest.mark.parametrize(("form", "before", "after"), [("", "", ""), (" 011", "9 ", " 7")])
def test_metis_is_named(read, graph, form, before, after):
    rows = [before + " ".join(f"{end + 1}{after}" for end in graph[node]) for node in graph]
    with pytest.raises(InputError, match="METIS"):
        read("\n".join(["% a mesh", f"{len(graph)} {graph.size()}{form}", *rows]))


def test_edges_that_begin_like_metis_are_edges(read):
    assert arrows(
        read("3 4\n1 2\n2 3\n4 1\n"),
    ) >= {"34", "12", "23", "41"}


def test_sndlib_is_named(read):
    with pytest.raises(InputError, match="SNDlib"):
        read("?SNDlib native format; type: network; version: 1.0\nNODES (\n  A ( 0 0 )\n)\n")


@pytest.mark.parametrize(("field", "value"), [("pattern", ""), ("real", " 0.5")])
def test_a_matrix_with_no_size_line_says_so(read, field, value):
    with pytest.raises(InputError, match="size line is missing"):
        read(f"%%MatrixMarket matrix coordinate {field} general\n% c\n2 1{value}\n3 2{value}\n")


def test_positions_may_have_a_row_of_units(read):
    assert arrows(read("id,x,y\n-,m,m\na,0,0\nb,0,1\nc,5,5\n", radius=2)) == {"ab", "ba"}


@pytest.mark.parametrize("text", ["id,x\n1,0.5\n2,1.5\n", "id,x,y\n1,0.5,\n2,1.5,\n"])
def test_ids_are_never_taken_for_a_coordinate(read, text):
    with pytest.raises(InputError, match="an x and a y"):
        read(text, radius=2)
