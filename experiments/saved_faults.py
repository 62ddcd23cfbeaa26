"""Keeping faults that were made by hand, so that running the folder's scenario repeats them."""

import tomllib

from peergrad.experiments.scenario import FaultEntry, Scenario
from peergrad.learning.errors import InputError
from peergrad.monitor.folder import RunFolder


def save_faults(folder: RunFolder, entries: list[FaultEntry]) -> None:
    """Into the folder's own scenario, whose paths may differ from those that the run read."""
    try:
        scenario = Scenario.model_validate(tomllib.loads(folder.scenario.read_text("utf-8")))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot save the fault: {folder.scenario} was changed or moved during the run."
        ) from error
    folder.write_text(folder.scenario, scenario.model_copy(update={"faults": entries}).to_toml())
