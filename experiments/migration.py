"""Making a run folder of an earlier release one that this release goes on with."""

import math
import shutil
from typing import Any

from peergrad.base.errors import InputError
from peergrad.base.files import writing
from peergrad.base.version import VERSION
from peergrad.deploy.checkpoint_sets import CheckpointSets
from peergrad.experiments.carrying_on import drop_checkpoints
from peergrad.experiments.inputs import keep_digests
from peergrad.results.folder import RunFolder
from peergrad.scenario.digests import first_change, input_digests
from peergrad.scenario.prepare import Experiment


def migrate_run(experiment: Experiment, folder: RunFolder) -> None:
    """A later release may read the same file better, and the old weights then fit other features.

    Such a run starts again from round 0, and all that it had is kept in earlier/.
    """
    digests = folder.read_json(folder.digests) or {}
    if digests.get("version") == VERSION:
        return
    changed = (
        first_change(digests, input_digests(experiment))
        if digests
        else _differs(experiment, folder)
    )
    if changed or not _checkpoints_fit(experiment, folder):
        with writing(folder.path):
            earlier = folder.path / "earlier" / f"before-{VERSION}"
            others = shutil.ignore_patterns("earlier", ".*")
            shutil.copytree(folder.path, earlier, ignore=others, dirs_exist_ok=True)
            folder.summary.unlink(missing_ok=True)
            drop_checkpoints(folder, but_round=None)
    keep_digests(experiment, folder)


def _checkpoints_fit(experiment: Experiment, folder: RunFolder) -> bool:
    """A frozen part of a torch module was once among the weights."""
    if experiment.scenario.model.is_linear:
        return True
    try:
        for number in range(experiment.scenario.trials):
            CheckpointSets(folder.checkpoints, experiment.trial(number)).newest()
    except InputError:
        return False
    return True


def _differs(experiment: Experiment, folder: RunFolder) -> bool:
    """By what network.json and model.json can show, since the first release kept no digests."""
    network, model = folder.read_json(folder.network), folder.read_json(folder.model)
    encoding, own = experiment.dataset.encoding, experiment.trial(0).network
    if model and encoding and not _agrees(model["encoding"], encoding.to_json()):
        return True
    if network is None:
        return False
    same_nodes = [*map(str, network["names"])] == [*map(str, own.names)]
    return not (same_nodes and network["edges"] == own.pairs.tolist())


def _agrees(stored: Any, now: Any) -> bool:
    """In all that was stored: a later release may record more."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return all(_agrees(value, now.get(key)) for key, value in stored.items())
    if isinstance(stored, list) and isinstance(now, list):
        return len(stored) == len(now) and all(map(_agrees, stored, now))
    if isinstance(stored, float) and isinstance(now, float):
        return math.isclose(stored, now, rel_tol=1e-9)
    return bool(stored == now)
