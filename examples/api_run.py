"""Learn from a pandas frame on a networkx graph, while a node crashes and comes back."""

import networkx as nx
from sklearn.datasets import load_breast_cancer

from peergrad.api import run

table = load_breast_cancer(as_frame=True).frame
table["diagnosis"] = table.pop("target").map({0: "malignant", 1: "benign"})
clinics = nx.cycle_graph(["north", "east", "south", "west"])

result = run(
    rows=table,
    targets="diagnosis",
    test=0.2,
    graph=clinics,
    rounds=1000,
    faults=[{"kind": "crash", "nodes": ["east"], "start": 200, "end": 400}],
    pace=500,
)

print(f"worst test accuracy: {result.summary['test']['accuracy']:.3f}")
print(result.predict(table.tail(3), node="east"))
print(result.metrics.query("node == 'east' and metric == 'excess_risk'").tail(3))
result.plot().savefig(result.folder / "excess_risk.png")
