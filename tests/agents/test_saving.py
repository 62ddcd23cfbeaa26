"""What keeps a fleet's saved model good, and its failed writes pending."""

from types import SimpleNamespace

from simulating import small_trial

from peergrad.agents.checkpoints import StateFolder
from peergrad.base.errors import RunError
from peergrad.experiments.engines.sim import Simulation
from peergrad.fleet.saving import AgentState, Saver, Writes


async def test_a_good_model_outlasts_bad_scores_and_a_new_saver(tmp_path):
    simulation, scores = Simulation(small_trial()), {"rows": 100, "loss": 0.1, "zero_loss": 1.0}
    agent, source = simulation.agents[0], SimpleNamespace(scores=lambda: scores)
    state, estimates = StateFolder(tmp_path), tmp_path / "estimates.npz"

    async def learn_and_save(saved):
        for _ in range(2):
            simulation.tick()
        await Saver(agent, source, saved, state, Writes(), estimates).save_last()
        return state.load("agent", AgentState)

    good = await learn_and_save(AgentState())
    round_, weights, scores["loss"] = good.snapshot.round, estimates.read_bytes(), 50.0
    later = await learn_and_save(good)
    assert agent.round > later.snapshot.round == round_ > 0
    assert estimates.read_bytes() == weights
    state.close()


def test_only_the_latest_of_a_files_failed_writes_is_made():
    writes, written, full = Writes(), [], True

    def write(what):
        if full:
            raise RunError("Cannot write a: No space left on device.\nMake room.")
        written.append(what)

    for name, what in (("a", 1), ("b", 2), ("a", 3)):
        writes.attempt(name, lambda what=what: write(what))
    assert writes.failure == "Cannot write a: No space left on device."
    full = False
    writes.retry()
    assert (written, writes.failure) == ([3, 2], "")
