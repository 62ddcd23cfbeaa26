"""What a run folder keeps so that it can be repeated, and its model used, on its own."""

from peergrad.experiments.prepare import Experiment
from peergrad.monitor.folder import FORMAT, RunFolder


def keep_inputs(experiment: Experiment, folder: RunFolder) -> None:
    folder.write_text(folder.scenario, experiment.scenario.to_toml())


def keep_model(experiment: Experiment, folder: RunFolder) -> None:
    """model.json says how to read the weights in estimates.npz."""
    model, encoding = experiment.recipe.model, experiment.dataset.encoding
    content = {
        "format": FORMAT,
        "task": model.loss.task,
        "features": model.features,
        "classes": model.classes,
        "encoding": encoding and encoding.model_dump(mode="json"),
    }
    folder.write_json(folder.path / "model.json", content)
