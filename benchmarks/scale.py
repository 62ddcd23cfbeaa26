"""Large networks, and how the cost grows."""

import statistics
from functools import partial

from benchmarks.measure import MB, Bench, processes, run, show, skip

POSTER = {
    "data.source": "linear-signal",
    "graph.kind": "random",
    "graph.nodes": 200,
    "graph.p": 0.2,
    "algorithm.name": "saddle-point",
    "rounds": 100,
}


def agent_pss(_, events) -> float:
    return statistics.mean(agent.memory_full_info().pss for agent in processes(events, "agent"))


def poster(bench: Bench) -> None:
    runs = [run(POSTER, sample=agent_pss, every_s=5) for _ in range(bench.runs)]
    startup_s = statistics.median(own.summary["timing"]["startup_s"] for own in runs)
    harmed = sum(own.summary["messages"][key] for own in runs for key in ("lost", "late"))
    edges = f"{runs[0].summary['graph']['edges']:,} edges"
    show("200 live agents: start to learning, s", startup_s, at_most=15, note=edges)
    show("  rounds/s", statistics.median(own.rate for own in runs), at_least=2)
    show("  PSS of an agent, MB", max(max(own.samples) for own in runs) / MB, at_most=15)
    show("  messages lost or late, in all runs", harmed, note="MISSED" if harmed else "met")


def internet(bench: Bench) -> None:
    measure = "batch on as20000102.txt, 1,000 rounds"
    if bench.public_files is None:
        return skip(measure, "set PEERGRAD_TEST_DATA to the folder of public files")
    graph = bench.public_files / "graphs" / "as20000102.txt"
    keys = {"graph.file": graph, "data.dim": 16, "rounds": 1000, "engine": "batch"}
    runs = [run(keys) for _ in range(bench.runs)]
    show(f"{measure}, s", statistics.median(own.seconds for own in runs), at_most=60)
    return show("  peak memory, MB", max(own.peak_rss for own in runs) / MB, at_most=1000)


def growth(bench: Bench) -> None:
    """The time spent learning, without the start-up, which would flatter the ratios."""

    def seconds(keys: dict) -> float:
        return run(keys | {"regret": "off"}).summary["timing"]["seconds"]

    for engine, base in (
        ("batch", {"rounds": 500, "graph.nodes": 40, "data.dim": 100}),
        ("live", {"rounds": 1000, "graph.nodes": 8, "data.dim": 500}),
    ):
        base = base | {"engine": engine}
        contenders = {key: base | {key: 10 * base[key]} for key in base if key != "engine"}
        medians = bench.medians(
            {key: partial(seconds, keys) for key, keys in ({"base": base} | contenders).items()}
        )
        for key in contenders:
            show(f"{engine}: cost of ten times {key}", medians[key] / medians["base"], at_most=12)
