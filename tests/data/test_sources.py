import io
import subprocess
import sys
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from encoded import encode_file
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils import Bunch

from peergrad.base.errors import InputError
from peergrad.data.encoding.encoder import encode_rows
from peergrad.data.loading import from_memory, load_data
from peergrad.data.section import DataSection

RNG = np.random.default_rng(1)
X = RNG.normal(size=(80, 5)) * (RNG.random((80, 5)) < 0.6)
Y = RNG.choice([-1, 1], 80)


def as_libsvm(zero_based):
    buffer = io.BytesIO()
    datasets.dump_svmlight_file(X, Y, buffer, zero_based=zero_based)
    return buffer.getvalue()


def as_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize("train_from_zero", [False, True])
@pytest.mark.parametrize("test_from_zero", [False, True])
def test_libsvm_stays_sparse_from_either_index(train_from_zero, test_from_zero, load, save):
    data = load(
        b"A title\n" + as_libsvm(train_from_zero), test=save(as_libsvm(test_from_zero), "t")
    )
    for table in (data.source, data.test):
        assert table.features.format == "csr"
        assert_allclose(table.features.toarray(), np.c_[MaxAbsScaler().fit_transform(X), Y * Y])
        assert_array_equal(table.targets, Y)
    assert data.encoding.mean_square_norm == pytest.approx(data.source.mean_square_norm)


def test_libsvm_to_predict_may_lack_labels_and_have_new_indices(load, save):
    encoding = load("1 1:2 3:4\n0 2:1\n").encoding
    features, targets = encode_file(encoding, save("1:1 9:5\n2:3 3:2\n", "new"))
    assert features.toarray().tolist() == [[0.5, 0, 0, 1], [0, 3, 0.5, 1]]
    assert targets is None


@pytest.mark.parametrize("row", ["1 2:1 1:1", "1 1:x", "1 1:nan", "one 1:1", "1 1000000000000:1"])
def test_a_broken_libsvm_row_is_named_by_its_line(row, load):
    with pytest.raises(InputError, match="line 83:"):
        load(as_libsvm(False) + f"\n# more\n{row}\n-1 1:1\n".encode())


def test_arrays_frames_and_npz_agree(load):
    frame = pd.DataFrame(X, columns=list("abcde"))
    section = DataSection()
    for data in (
        from_memory(section, None, 1, X, Y),
        from_memory(section, None, 1, np.c_[X, Y].tolist()),
        from_memory(section, None, 1, frame, pd.Series(Y)),
        from_memory(section, None, 1, frame.assign(y=Y > 0)),
        load(as_npz(X=X, y=Y)),
        load(as_npz(inputs=X, answers=np.where(Y > 0, "up", "down"))),
    ):
        assert_allclose(data.source.features[:, :-1], StandardScaler().fit_transform(X))
        assert_array_equal(data.source.targets, Y)


def test_a_sparse_matrix_stays_sparse_and_is_not_changed(load, save):
    matrix, buffer = scipy.sparse.csr_matrix(X), io.BytesIO()
    scipy.sparse.save_npz(buffer, matrix.tocsc())
    data = from_memory(DataSection(), None, 1, matrix, Y, test=(matrix[:9], Y[:9]))
    stored = load(buffer.getvalue(), labels=save("\n".join(map(str, Y)), "labels"))
    for features in (
        data.source.features,
        stored.source.features,
        encode_rows(data.encoding, X)[0],
    ):
        assert_allclose(features.toarray()[:, :-1], MaxAbsScaler().fit_transform(X))
    assert data.test.features.shape == (9, 6)
    assert_array_equal(matrix.toarray(), X)


def test_a_frame_with_categories_and_nulls():
    frame = pd.DataFrame(
        {"n": pd.array([1, None, 3]), "c": pd.Categorical(["b", None, "a"]), "y": ["u", "v", "u"]}
    )
    data = from_memory(DataSection(source="memory", standardize=False), None, 1, frame)
    assert data.source.features.tolist() == [[1, 0, 1, 0, 1], [2, 0, 0, 1, 1], [3, 1, 0, 0, 1]]


def test_many_categories_are_kept_sparse():
    kinds = [f"kind {row % 600}" for row in range(1800)]
    data = from_memory(DataSection(), None, 1, {"kind": kinds}, np.arange(1800) % 2)
    names = np.array(data.encoding.feature_names)
    assert data.source.features.nnz == 2 * 1800
    assert list(names[data.source.dense(slice(7, 8))[0] == 1]) == ["kind=kind 7", "intercept"]


@pytest.mark.parametrize(
    ("features", "targets", "cause"),
    [
        (X, Y[:5], "5 labels"),
        (X[:, 0], Y, "Reshape"),
        (X, np.c_[Y, Y], "one label for each row"),
        ([[1, 2], [3]], [0, 1], "differ in length"),
        (np.vstack([X[1:], np.full(5, np.inf)]), Y, "row 80"),
        (scipy.sparse.csr_array(X), None, "no labels"),
    ],
)
def test_bad_rows_from_python_name_their_cause(features, targets, cause):
    with pytest.raises(InputError, match=cause):
        from_memory(DataSection(), None, 1, features, targets)


def test_npz_is_never_unpickled(load):
    with pytest.raises(InputError, match="plain arrays"):
        load(as_npz(X=X.astype(object), y=Y))


@pytest.mark.parametrize(
    ("name", "rows", "task", "classes"),
    [
        ("iris", 150, "multiclass", 3),
        ("wine", 178, "multiclass", 3),
        ("digits", 1797, "multiclass", 10),
        ("breast_cancer", 569, "binary", 0),
        ("diabetes", 442, "regression", 0),
    ],
)
def test_named_sets(name, rows, task, classes):
    data = load_data(DataSection(source=name), None, 1)
    assert (data.rows, data.task, data.classes) == (rows, task, classes)


def test_kdd99_comes_through_scikit_learn(monkeypatch):
    bunch = Bunch(
        data=np.array([[0, b"tcp"], [2, b"udp"], [4, b"tcp"]], dtype=object),
        target=np.array([b"normal.", b"smurf.", b"neptune."], dtype=object),
        feature_names=["duration", "protocol_type"],
    )
    monkeypatch.setattr(datasets, "fetch_kddcup99", lambda percent10: bunch)
    data = load_data(DataSection(source="kdd99", standardize=False), "binary", 1)
    assert data.source.features.tolist() == [[0, 1, 0, 1], [2, 0, 1, 1], [4, 1, 0, 1]]
    assert data.source.targets.tolist() == [-1, 1, 1]


def test_kdd99_says_what_to_do_without_a_connection(monkeypatch):
    def offline(percent10):
        raise URLError("no route")

    monkeypatch.setattr(datasets, "fetch_kddcup99", offline)
    with pytest.raises(InputError, match=r"(?s)no route.*kddcup\.data_10_percent\.gz.*--data"):
        load_data(DataSection(source="kdd99"), "binary", 1)


def test_generated_data_imports_nothing_heavy():
    script = """
import sys
from peergrad.data import encoding, loading, section
loading.load_data(section.DataSection(), None, 1).partition(1, 0, "ab").stream().step(0)
sys.exit(" ".join({"duckdb", "sklearn", "pandas", "scipy"} & set(sys.modules)) or 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
