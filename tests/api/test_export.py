"""The ONNX file, under onnxruntime, against `predict`."""

import io
import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import running
from scipy import sparse

from peergrad.api import Model, run

onnxruntime = pytest.importorskip("onnxruntime")

QUICK = {"engine": "batch", "rounds": 40, "quiet": True, "regret": "off", "baselines": False}
QUICK |= {"graph": {"nodes": 2}, "data": {"batch_size": 8}}
_RNG = np.random.default_rng(0)


@pytest.fixture
def exported(peergrad):
    def exported(result):
        peergrad("export", str(result.folder), "--out", "new/model.onnx")
        onnx.checker.check_model("new/model.onnx", full_check=True)
        assert onnx.load("new/model.onnx").ir_version == 8
        return onnxruntime.InferenceSession("new/model.onnx")

    return exported


def outputs(session, rows):
    kinds = {"tensor(double)": float, "tensor(string)": object}
    feed = {own.name: np.asarray(rows[own.name], kinds[own.type]) for own in session.get_inputs()}
    return session.run(None, feed)


@pytest.mark.parametrize("model", ["linear", "mlp", "torch"])
@pytest.mark.parametrize("label", ["failed", "site", "heat"])
def test_it_agrees_with_predict_on_untidy_rows(pumps, peergrad, exported, model, label):
    if model == "torch":
        if label != "failed":
            pytest.skip("one export of a torch module takes seconds")
        nn = pytest.importorskip("torch").nn
        model = nn.Sequential(nn.Linear(7, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    pumps = pumps.assign(kind=pumps.kind.mask(pumps.index % 9 == 0, ""))
    result = run(rows=pumps, targets=label, model=model, **QUICK)
    rows = pumps[:30].copy()
    rows.loc[:4, "kind"] = ["VANE", " screw", "never seen", "NA", "?"]
    rows.loc[3:6, "heat"] = np.nan
    rows.drop(columns=label).to_csv("rows.csv", index=False)
    flags = ["--probabilities"] * (label != "heat")
    table = pd.read_csv(io.StringIO(peergrad("predict", str(result.folder), "rows.csv", *flags)))

    labels, *chances = outputs(session := exported(result), rows)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == result.classes
    if label == "heat":
        np.testing.assert_allclose(labels, table.prediction, rtol=1e-6)
    else:
        assert labels.tolist() == table.prediction.tolist()
        np.testing.assert_allclose(chances[0], table.iloc[:, 2:], rtol=0, atol=1e-5)


def test_sparse_rows_go_in_as_one_matrix(exported):
    rows = 5 * sparse.random_array((200, 30), density=0.2, format="csr", rng=_RNG)
    result = run(rows=rows, targets=rows.sum(axis=1) > 15, **QUICK)
    _, chances = outputs(exported(result), {"features": rows.toarray()})
    np.testing.assert_allclose(chances, result.probabilities(rows), atol=1e-12)


@pytest.mark.parametrize(("shape", "pool"), [((7, 6), 2), ((6, 6, 3), 3), ((3, 5, 5), 1)])
def test_images_go_in_as_they_are_stored(exported, shape, pool):
    images = _RNG.integers(0, 256, (60, *shape), np.uint8)
    keys = QUICK | {"data": {"pool": pool}}
    result = run(rows=images, targets=np.arange(60) % 3, model="mlp", loss="softmax", **keys)
    _, chances = outputs(exported(result), {"images": images})
    np.testing.assert_allclose(chances, result.probabilities(images), atol=1e-5)


def test_times_ranges_and_values_that_mean_missing(exported):
    seconds = _RNG.integers(-3e8, 17e8, 200)
    rows = pd.DataFrame({"at": pd.to_datetime(seconds, unit="s").astype(str)})
    rows["heat"] = _RNG.choice([-200, 1, 2, 3, 999], 200)
    rows["gear"] = _RNG.choice(["1", "2", "-200", "unset"], 200)
    rows.loc[0, "at"], rows["ok"] = "", seconds % 86_400 < 40_000
    rows.to_csv("rows.csv", index=False)
    schema = {"at": {"type": "time"}, "heat": {"type": "number", "min": -300, "max": 10}}
    schema["gear"] = {"type": "category", "values": ["1", "2"]}
    data = {"source": "rows.csv", "label": "ok", "missing": [-200, "unset"], "schema": schema}
    result = run(**QUICK | {"data": data})
    given = rows.assign(at=np.where(rows.index > 0, seconds, np.nan))
    _, chances = outputs(exported(result), given)
    np.testing.assert_allclose(chances, result.probabilities("rows.csv"), atol=1e-9)


@pytest.mark.parametrize("digits", [2, 4])
def test_a_time_in_several_columns_and_codes_of_single_columns(exported, digits):
    at = pd.to_datetime(np.sort(_RNG.integers(8e8, 12e8, 300)), unit="s")
    rows = pd.DataFrame({"year": at.year % 10**digits, "month": at.month, "day": at.day})
    rows = rows.assign(hour=at.hour, minute=at.minute, heat=_RNG.normal(9, 2, 300))
    rows = rows.assign(frost=_RNG.integers(-3, 3, 300), ok=_RNG.choice(["yes", "no"], 300))
    rows.loc[::20, "heat"] = -999
    data = {"missing": {"frost": [-1]}, "batch_size": 8}
    result = run(rows=rows, targets="ok", **QUICK | {"data": data})
    assert '"minute": "minute"' in (result.folder / "model.json").read_text()
    rows.loc[3, "hour"], rows.loc[4, "heat"], rows.loc[5, "heat"] = np.nan, 65535, -1
    _, chances = outputs(exported(result), rows)
    np.testing.assert_allclose(chances, result.probabilities(rows), atol=1e-9)


SQUEEZED = """
from torch import nn

class Squeezed(nn.Sequential):
    def forward(self, rows):
        return super().forward(rows).squeeze()

def build():
    return Squeezed(nn.Embedding(5, 3), nn.Flatten(), nn.Linear(6, 1))
"""


def test_a_module_of_ids_that_squeezes_takes_one_row_too(exported):
    pytest.importorskip("torch")
    Path("own.py").write_text(SQUEEZED)
    ids = _RNG.integers(0, 5, (50, 2))
    result = run(
        rows=ids, targets=ids[:, 0] % 2, model="own:build", **QUICK | {"data": {"tokens": True}}
    )
    session = exported(result)
    for rows in (ids, ids[:1]):
        _, chances = outputs(session, {"0": rows[:, 0], "1": rows[:, 1]})
        np.testing.assert_allclose(chances, result.probabilities(rows), atol=1e-6)


def test_a_column_may_be_named_like_an_output(exported):
    rows = {"prediction": _RNG.normal(size=50), "/0": _RNG.normal(size=50)}
    result = run(rows=rows, targets=rows["/0"] > 0, **QUICK)
    _, chances = outputs(exported(result), {f"column {name}": rows[name] for name in rows})
    np.testing.assert_allclose(chances, result.probabilities(rows), atol=1e-12)


class Flat(Model):
    def initial(self, rng):
        return np.zeros(1)

    def scores(self, w, features):
        return np.full(len(features), w[0])

    def gradient(self, w, features, targets):
        return self.loss.slope(self.scores(w, features), targets).mean(keepdims=True)


@pytest.mark.parametrize(("out", "message"), [("m.onnx", "Python code"), ("data.csv", ".onnx")])
def test_what_cannot_be_exported_is_refused(pumps, out, message):
    result = run(rows=pumps, targets="failed", model=Flat, **QUICK)
    done = running.peergrad_here("export", result.folder, "--out", out)
    assert done.returncode == 2
    assert message in done.stderr
