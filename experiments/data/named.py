"""The data sets that scikit-learn bundles or fetches, by name."""

from http.client import HTTPException

import numpy as np

from peergrad.experiments.data import files
from peergrad.experiments.data.memory import read_memory
from peergrad.experiments.data.rows import Rows
from peergrad.learning.errors import InputError

KDD_NEGATIVE = "normal."


def read_named(name: str) -> Rows:
    from sklearn import datasets

    if name == "kdd99":
        return _kdd99()
    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    targets = bunch.target
    if "target_names" in bunch:
        targets = np.asarray(bunch.target_names)[targets]
    return read_memory(dict(zip(bunch.feature_names, bunch.data.T, strict=True)), targets, name)


def _kdd99() -> Rows:
    from sklearn import datasets

    try:
        bunch = datasets.fetch_kddcup99(percent10=True)
    except (*files.DAMAGE, HTTPException) as error:
        raise InputError(
            f"scikit-learn could not download kdd99: {error}.\n"
            "Get kddcup.data_10_percent.gz (KDD Cup 1999, in the UCI repository) on a machine with "
            f'a connection, and give it as --data FILE, with data.negative = "{KDD_NEGATIVE}".'
        ) from None
    columns = {
        str(name): values if isinstance(values[0], bytes | str) else values.astype(np.float64)
        for name, values in zip(bunch.feature_names, bunch.data.T, strict=True)
    }
    return read_memory(columns, bunch.target, "kdd99")
