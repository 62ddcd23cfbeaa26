import numpy as np
import pytest
from sklearn import metrics

from peergrad.learning.class_tally import HEAVIEST, ClassTally
from peergrad.learning.model import LinearModel, Samples
from peergrad.results.verdict import of_new_rows

PLAIN = LinearModel("logistic", 0.0, 2)


def test_a_rare_class_is_scored_as_scikit_learn_does_and_is_not_forgotten():
    rng, tally = np.random.default_rng(0), ClassTally(PLAIN, counts := [])
    targets = np.repeat([1.0, -1.0], [40, 5000])
    scores = np.round(rng.normal(targets), 1)  # with ties
    tally.add(scores, PLAIN.predict(scores), targets)
    kept = np.r_[:40, -1000:0]
    truth, guesses = targets[kept], PLAIN.predict(scores[kept])
    assert counts == [5000, 40]
    assert tally.scores() == pytest.approx(
        {
            "auc": metrics.roc_auc_score(truth, scores[kept]),
            "recall": metrics.recall_score(truth, guesses),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, guesses),
        }
    )


def test_a_fleet_that_never_predicts_a_class_is_warned():
    tally, targets = ClassTally(PLAIN, []), np.repeat([1.0, -1.0], [10, 990])
    tally.add(-np.ones(1000), -np.ones(1000), targets)
    scores = {"accuracy": 0.99, "constant_accuracy": 0.99, "loss": 0.1, "constant_loss": np.nan}
    (warning,) = of_new_rows(scores | tally.scores(), ["ok", "worn"], False)
    assert warning.code == "class-never-predicted"
    assert '"worn"' in warning.text


@pytest.mark.parametrize(("saved", "weights"), [([], [0.55, 5.5]), ([10**6, 1], [0.5, HEAVIEST])])
def test_counted_weights_give_the_gradient_of_fixed_ones(saved, weights):
    counting = LinearModel("logistic", 0.1, 2, class_weights=(1.0, 1.0), counted_from=(100, 10))
    fixed = LinearModel("logistic", 0.1, 2, class_weights=tuple(weights))
    w, samples = np.array([0.3, -1.0]), Samples(np.eye(2), np.array([1.0, -1.0]))
    weighed = ClassTally(counting, saved).weighed(samples)
    np.testing.assert_allclose(counting.gradient(w, weighed), fixed.gradient(w, samples), 1e-5)
