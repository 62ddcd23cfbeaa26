"""Class weights, probabilities and the measures of classes, against scikit-learn."""

import io

import numpy as np
import pandas as pd
import pytest
import running
from sklearn import metrics
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

from peergrad.api import InputError, run

QUICK = {"engine": "batch", "quiet": True, "regret": "off", "graph": {"nodes": 6}}


def readings(count, seed):
    """One row in a hundred is a failure."""
    rng = np.random.default_rng(seed)
    failed = rng.random(count) < 0.01
    rows = pd.DataFrame(rng.normal(size=(count, 5)) + 0.9 * failed[:, None], columns=[*"abcde"])
    return rows.assign(state=np.where(failed, "worn", "ok"))


TRAIN, TEST = readings(18_000, 1), readings(30_000, 2)
WORN = TEST.state == "worn"


def learn(class_weight, **keys):
    keys = QUICK | {"rounds": 3000, "model": {"class_weight": class_weight}} | keys
    return run(rows=TRAIN, targets="state", test=TEST, **keys)


@pytest.fixture(scope="module")
def balanced(tmp_path_factory):
    return learn("balanced", out=tmp_path_factory.mktemp("rare") / "run")


def test_balanced_weights_match_scikit_learn_on_the_pooled_rows(balanced):
    pooled = LogisticRegression(class_weight="balanced").fit(TRAIN.iloc[:, :5], TRAIN.state)
    chances, test = pooled.predict_proba(TEST.iloc[:, :5])[:, 1], balanced.summary["test"]
    assert test["auc"] == pytest.approx(metrics.roc_auc_score(WORN, chances), abs=0.02)
    assert test["recall"] == pytest.approx(metrics.recall_score(WORN, chances > 0.5), abs=0.05)
    assert test["accuracy"] < test["constant"]["accuracy"] == pytest.approx(1 - WORN.mean())
    assert {each["code"] for each in balanced.summary["warnings"]} <= {"unequal-data"}


def test_the_optimum_has_the_same_weights():
    rows = (TRAIN.iloc[:, :5] - TRAIN.iloc[:, :5].mean()) / TRAIN.iloc[:, :5].std(ddof=0)
    rows, weights = rows.assign(one=1.0), np.where(TRAIN.state == "worn", 20.0, 1.0)
    pooled = LogisticRegression(fit_intercept=False, tol=1e-10)
    chances = pooled.fit(rows, TRAIN.state, weights).predict_proba(rows)
    loss = metrics.log_loss(TRAIN.state, chances, sample_weight=weights, normalize=False)
    risk = (loss + 0.5 * (pooled.coef_**2).sum()) / len(rows)
    for given in ({"WORN": 20}, [1, 20]):
        assert learn(given, rounds=5).summary["optimum_risk"] == pytest.approx(risk, rel=1e-6)


def test_a_class_that_is_never_predicted_is_named():
    (text,) = [
        each["text"]
        for each in learn(None, rounds=500, model={"rho": 0.1}).summary["warnings"]
        if each["code"] == "class-never-predicted"
    ]
    assert '"worn"' in text
    assert "class_weight" in text


def test_the_measures_of_many_classes():
    rows, labels = load_wine(return_X_y=True)
    keys = QUICK | {"graph": {"nodes": 1}, "rounds": 20, "loss": "softmax"}
    result = run(rows=rows, targets=labels, **keys)
    chances, guesses = result.probabilities(rows), result.predict(rows)
    expected = {
        "loss": metrics.log_loss(labels, chances),
        "auc": metrics.roc_auc_score(labels, chances, multi_class="ovr"),
        "recall": metrics.recall_score(labels, guesses, average=None).min(),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, guesses),
    }
    assert {key: result.summary["train"][key] for key in expected} == pytest.approx(expected)
    with pytest.raises(InputError, match="two classes"):
        result.predict(rows, threshold=0.5)


def test_predict_reads_standard_input_and_gives_probabilities(balanced):
    flags = ("--probabilities", "--threshold", 0.9)
    done = running.peergrad("predict", balanced.folder, "-", *flags, input=TEST.to_csv(index=False))
    table, chances = pd.read_csv(io.StringIO(done.stdout)), balanced.probabilities(TEST)
    assert list(table) == ["row", "prediction", "p(ok)", "p(worn)"]
    np.testing.assert_allclose(table[["p(ok)", "p(worn)"]], chances, atol=1e-8)
    assert (table.prediction == np.where(chances[:, 1] > 0.9, "worn", "ok")).all()
    assert (table.prediction == balanced.predict(TEST, threshold=0.9)).all()
    assert f"AUC {metrics.roc_auc_score(WORN, chances[:, 1]):.4f}" in done.stderr
    assert f"recall {metrics.recall_score(WORN, chances[:, 1] > 0.9):.4f}" in done.stderr


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("even", 'takes "balanced"'),
        ({"worn": 0}, "above 0"),
        ({"wrn": 5}, 'The classes are "ok" and "worn"'),
        ([1, 2, 3], "one weight for each"),
    ],
)
def test_bad_weights_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        learn(given)
