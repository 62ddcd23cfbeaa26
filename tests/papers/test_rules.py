"""Each algorithm, with each of its options, against a plain loop."""

import numpy as np
import pytest
from papers.plain_loops import Loop
from papers.setups import final_estimates, first_trial

pytestmark = pytest.mark.quick

ROUNDS, RHO = 30, 0.3
SMALL = {
    "rounds": ROUNDS,
    "graph__kind": "random",
    "graph__nodes": 6,
    "graph__p": 0.5,
    "data__source": "gaussian-classes",
    "data__dim": 3,
    "data__offset": 1.0,
    "data__split": "sorted",
    "model__rho": RHO,
    "algorithm__initial": "random",
}
INVERSE = {"algorithm__step": "inverse", "algorithm__mu": 0.8, "algorithm__offset": 4.0}
FAULTS = [
    {"kind": "cut", "one_way": True, "start": 1, "end": 4},
    {"kind": "partition", "nodes": [0, 1], "start": 8, "end": 12},
    {"kind": "delay", "min": 2, "start": 15, "end": 24},
]
VARIANTS = [
    *(
        ("diffusion", {"missing": missing, "late": late})
        for missing in ("fold", "renormalize", "stale")
        for late in ("use", "drop")
    ),
    ("consensus", {}),
    *(
        ("saddle-point", {"variant": variant} | balls)
        for variant in ("damped", "printed")
        for balls in ({}, {"radius": 0.5}, {"dual_radius": 0.05})
    ),
]
SHARED = {"local_steps": 3, "window": 4, "wire": "float32"}


def inverse(i):
    return 0.8 / (i + 4)


def transit(i, sender, receiver):
    """FAULTS"""
    if (i < 4 and sender < receiver) or (8 <= i < 12 and (sender < 2) != (receiver < 2)):
        return None
    return 2 if 15 <= i < 24 else 0


def trial_of(name, options, **keys):
    own = {f"algorithm__{key}": value for key, value in options.items()}
    return first_trial(**SMALL | {"algorithm__name": name} | own | keys)


def assert_ends_like(trial, iterates):
    np.testing.assert_allclose(final_estimates(trial), [*iterates][-1], rtol=0, atol=1e-11)


def rule(loop, name, options):
    return getattr(loop, name.replace("-", "_"))(**options)


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_own_options(name, options, faulty):
    trial = trial_of(name, options, faults=FAULTS * faulty, **INVERSE)
    loop = Loop(trial, "logistic", RHO, inverse, transit=transit if faulty else None)
    assert_ends_like(trial, rule(loop, name, options))


def test_every_option_above_makes_a_difference():
    ends = [final_estimates(trial_of(*variant, faults=FAULTS, **INVERSE)) for variant in VARIANTS]
    assert len({end.round(6).tobytes() for end in ends}) == len(VARIANTS)


@pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
def test_local_steps_windows_batches_and_a_narrow_wire(name, options):
    trial = trial_of(name, options | SHARED, data__batch_size=2, **INVERSE)
    loop = Loop(trial, "logistic", RHO, inverse, batch_size=2, **SHARED)
    assert_ends_like(trial, rule(loop, name, options))


@pytest.mark.parametrize("weights", ["uniform", "laplacian"])
@pytest.mark.parametrize("name", ["diffusion", "consensus"])
def test_other_weights(name, weights):
    trial = trial_of(name, {}, graph__weights=weights, model__loss="squared", **INVERSE)
    assert_ends_like(trial, rule(Loop(trial, "squared", RHO, inverse, weights), name, {}))


@pytest.mark.parametrize(
    ("keys", "step"),
    [
        ({"step": "inverse", "mu": 0.5, "power": 0.6}, lambda i: 0.5 / i**0.6),
        ({"step": "constant", "mu": 0.1}, lambda i: 0.1),
        ({"step": "horizon"}, lambda i: ROUNDS**-0.5),
    ],
    ids=["power", "constant", "horizon"],
)
def test_steps(keys, step):
    trial = trial_of("diffusion", keys)
    assert_ends_like(trial, Loop(trial, "logistic", RHO, step).diffusion())


@pytest.mark.parametrize("version", [1, 2])
def test_the_auto_step_reports_a_running_average_and_is_capped_in_every_format(version):
    trial, bound = trial_of("diffusion", {}, format=version), RHO + (3 + 1.5**2 + 1) / 4
    loop, mean = Loop(trial, "logistic", RHO, lambda i: 1 / (RHO * i + bound), cap=1 / 4), 0
    for i, w in enumerate(loop.diffusion()):
        mean = mean + 4 / (i + 4) * (w - mean)
    assert_ends_like(trial, [mean])


def test_the_online_svm_has_the_horizon_step_and_the_radius_of_its_regulariser():
    trial = trial_of("saddle-point", {"window": ROUNDS}, model__loss="hinge", model__rho=9.0)
    loop = Loop(trial, "hinge", 9.0, lambda i: ROUNDS**-0.5, window=ROUNDS)
    assert_ends_like(trial, loop.saddle_point(radius=1 / 3))


@pytest.mark.parametrize("variant", ["damped", "printed"])
def test_signal_estimation_with_a_step_long_enough_to_cap_eta(variant):
    trial = first_trial(
        rounds=9,
        graph__kind="complete",
        data__source="linear-signal",
        algorithm__name="saddle-point",
        algorithm__variant=variant,
    )
    assert 1 / (4 / 3 * trial.laplacian_radius) < 1 / 3
    assert_ends_like(trial, Loop(trial, "block-squared", 0, lambda i: 1 / 3).saddle_point(variant))


def test_exact_diffusion():
    trial = trial_of("exact-diffusion", {}, **INVERSE)
    assert_ends_like(trial, Loop(trial, "logistic", RHO, inverse).exact_diffusion())


def test_exact_diffusion_folds_a_missing_neighbour():
    trial = trial_of("exact-diffusion", {}, faults=FAULTS[1:2], graph__p=1.0, **INVERSE)
    loop = Loop(trial, "logistic", RHO, inverse)
    loop.transit = lambda i, *ends: transit(i, *ends) if 8 <= i < 12 else 0
    assert_ends_like(trial, loop.exact_diffusion())


def test_exact_diffusion_with_local_steps():
    trial = trial_of("exact-diffusion", SHARED, data__batch_size=2, **INVERSE)
    loop = Loop(trial, "logistic", RHO, inverse, batch_size=2, **SHARED)
    assert_ends_like(trial, loop.exact_diffusion_with_local_steps())


@pytest.mark.parametrize("local_steps", [1, 10])
def test_exact_diffusion_removes_the_bias_of_unequal_data(tmp_path, local_steps):
    """Each node has one row, so its gradient has no noise, and a constant step can be exact."""
    rows = np.random.default_rng(0).normal(size=(6, 4))
    np.savez(tmp_path / "rows.npz", X=rows[:, :3], y=rows[:, 3])
    h, y = rows[:, :3], rows[:, 3]
    best = np.linalg.solve(h.T @ h / 6 + RHO * np.eye(3), h.T @ y / 6)

    def error(name):
        trial = first_trial(
            rounds=2000,
            graph__nodes=6,
            data__source=str(tmp_path / "rows.npz"),
            data__standardize=False,
            data__intercept=False,
            model__rho=RHO,
            algorithm__name=name,
            algorithm__step="constant",
            algorithm__mu=0.05,
            algorithm__local_steps=local_steps,
        )
        return abs(final_estimates(trial) - best).max()

    assert error("exact-diffusion") < 1e-6
    assert error("diffusion") > 1e-2
