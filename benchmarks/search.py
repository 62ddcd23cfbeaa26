"""Search for faults that break an invariant: `python -m benchmarks.search --seeds 2000`.

A failure prints the scenario that replays it. The exit status is 1 if there was any, or if a
check ran on too few of the seeds.
"""

import argparse
import sys
import time
from collections import Counter
from weakref import WeakSet

from benchmarks.invariants import CHECKERS, SHARES, ViolationError
from benchmarks.search_cases import has_calm, random_scenario
from peergrad.agents.agent import AgentCore
from peergrad.agents.spec import ReportSchedule
from peergrad.experiments.engines.sim import Simulation
from peergrad.scenario import Scenario, scenario_from
from peergrad.scenario.prepare import prepare

TICKS_PER_LOOK = 20
FEWEST_JUDGED_SEEDS = 250  # on fewer, a share can be low by chance


def examine(scenario: Scenario, ran: set[str]) -> str | None:
    """Run it under every checker, and give its fingerprint. The checks that run go into `ran`."""
    trial = prepare(scenario).trial(0)
    vars(trial)["scored_rounds"] = ReportSchedule(scenario.rounds, 1000, 1000)  # no curves
    simulation = Simulation(trial)
    checkers = [kind(simulation, has_calm(scenario), ran) for kind in CHECKERS]
    met, status, ticks = WeakSet[AgentCore](), None, 0
    while status is None:
        for agent in simulation.agents.values():
            if agent not in met:
                met.add(agent)
                for checker in checkers:
                    checker.meet(agent)
        status, ticks = simulation.tick(), ticks + 1
        if status or ticks % TICKS_PER_LOOK == 0:
            for checker in checkers:
                checker.look()
    for checker in checkers:
        checker.finish(status)
    return simulation.end(status).fingerprint


def failure(seed: int, checks: Counter[str] | None = None) -> str | None:
    """What went wrong with this seed, as the TOML of a scenario that replays it."""
    scenario, ran = scenario_from(random_scenario(seed)), set[str]()
    try:
        examine(scenario, ran)
    except ViolationError as error:
        cause = str(error)
    except Exception as error:
        cause = f"an exception: {error!r}"
    else:
        return None
    finally:
        if checks is not None:
            checks.update(ran)
    again = f"python -m benchmarks.search --first {seed} --seeds 1"
    return f"# {cause}\n# Again: `{again}`, or `peergrad run` on this:\n{scenario.to_toml()}"


def report_shares(checks: Counter[str], seeds: int) -> bool:
    """Whether every check ran often enough."""
    rare = {name for name, least in SHARES.items() if checks[name] < least * seeds}
    if seeds < FEWEST_JUDGED_SEEDS:
        rare.clear()
    for name, least in SHARES.items():
        share = f"{checks[name]:>7,} seeds, {checks[name] / seeds:>6.1%}"
        print(f"# {name:<28}{share}; at least {least:.0%}{': TOO FEW' * (name in rare)}")
    return not rare


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    failures, checks = 0, Counter[str]()
    for done, seed in enumerate(range(options.first, options.first + options.seeds), 1):
        if text := failure(seed, checks):
            failures += 1
            print(text, flush=True)
        if done % 250 == 0 or done == options.seeds:
            spent = f"{time.process_time():.0f} s of CPU"
            print(f"# {done - failures:,} of {done:,} seeds passed, in {spent}", flush=True)
    return int(not report_shares(checks, options.seeds) or failures > 0)


if __name__ == "__main__":
    sys.exit(main())
