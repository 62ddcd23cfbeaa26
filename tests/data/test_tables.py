import bz2
import gzip
import io
import lzma
import zipfile

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from peergrad.base.errors import InputError
from peergrad.data.loading import load_data
from peergrad.data.section import DataSection


def expected(visits):
    weight, city, calls, churn = np.array(visits[1:]).T
    numbers = StandardScaler().fit_transform(np.c_[weight, calls].astype(float))
    hot = OneHotEncoder(sparse_output=False).fit_transform(city[:, None])
    return np.c_[numbers[:, 0], hot, numbers[:, 1], np.ones(60)], np.where(churn == "yes", 1, -1)


def check(dataset, visits):
    features, targets = expected(visits)
    assert_allclose(dataset.source.features, features, atol=1e-12)
    assert_array_equal(dataset.source.targets, targets)


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", content)
    return buffer.getvalue()


SAVED_AS = {
    "clean": lambda t: t,
    "no header": lambda t: t.partition("\n")[2],
    "byte-order mark and CRLF": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "the same, no header": lambda t: t.partition("\n")[2].replace(",", ";").replace(".", ","),
    "tabs": lambda t: t.replace(",", "\t"),
    "pipes": lambda t: t.replace(",", " | "),
    "aligned": lambda t: t.replace("New York", '"New York"').replace(",", "   "),
    "quotes after spaces": lambda t: t.replace("New York", '"New York"').replace(",", ", "),
    "title": lambda t: "Visits, by city\n\n" + t,
    "padded title": lambda t: "Visits,,,\n,,,\n" + t,
    "title, no header": lambda t: "Visits\n" + t.partition("\n")[2],
    "empty rows": lambda t: t.replace("yes\n", "yes\n\n,,,\n  \n"),
    "comments": lambda t: t.replace("yes\n", "yes\n# checked\n"),
    "final separators": lambda t: t.replace("\n", ",\n"),
    "label spellings": lambda t: t.replace("yes", " YES ", 3).replace("no\n", "No.\n", 2),
    "totals": lambda t: t + "Total,,300,\n",
    "gzip": lambda t: gzip.compress(t.encode()),
    "bzip2": lambda t: bz2.compress(t.encode()),
    "xz": lambda t: lzma.compress(t.encode()),
    "zip": zipped,
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_table_however_saved_matches_scikit_learns_encoding(how, load, visits, text):
    check(load(SAVED_AS[how](text(visits))), visits)


@pytest.mark.parametrize("name", ["a*.csv", "a[1] b?.csv", "it's;--.csv", "-x=1.gz", "s3:é"])
@pytest.mark.parametrize("parquet", [False, True])
def test_an_odd_name_is_only_a_name(name, parquet, tmp_path, save, visits, text):
    save("1,2\n3,4\n", "a1 bc.csv")
    path = save(text(visits), "plain.csv")
    if parquet:
        duckdb.read_csv(path, all_varchar=True).write_parquet(path := str(tmp_path / "plain"))
    (tmp_path / path).rename(tmp_path / name)
    check(load_data(DataSection(source=str(tmp_path / name)), None, 1), visits)


def test_parquet_keeps_types_and_nulls(tmp_path):
    path = str(tmp_path / "data.parquet")
    rows = "(1.5, 2, 'a', true), (NULL, 4, NULL, false), (2.5, 6, 'a', true)"
    duckdb.sql(f"FROM (VALUES {rows}) t(x, n, kind, y)").write_parquet(path)
    data = load_data(DataSection(source=path, standardize=False, intercept=False), None, 1)
    assert data.source.features.tolist() == [[1.5, 2, 1, 0], [2, 4, 0, 1], [2.5, 6, 1, 0]]
    assert data.encoding.label_names == ["false", "true"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1.5,Oslo,yes", "3 cells"),
        ("1.5,Oslo,3,4,yes", "5 cells"),
        ('1.5,"Oslo,3,yes', "quotation mark"),
        ("1.5x,Oslo,3,yes", "'1.5x' among the numbers of column 'weight'"),
        ("inf,Oslo,3,yes", "'inf'"),
        ("1e200,Oslo,3,yes", "beyond the limit"),
        ("1.5,Oslo,3,yse", "'yse'"),
    ],
)
def test_a_broken_row_is_named_by_its_line(row, cause, load, visits, text):
    content = (
        "Title\n\n" + text(visits[:40]) + '\n2,"Os\nlo",3,no\n' + row + "\n" + text(visits[40:])
    )
    with pytest.raises(InputError, match="line 46") as caught:
        load(content, "binary")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("content", "keys", "cause"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "no rows"),
        ("a,b\n", {}, "no rows"),
        ("a,b\n1,x\n2,X\n", {}, "only one class"),
        ("a,b\n1,x\n2,y\n", {"label": "c"}, "Its columns are 'a', 'b'"),
        ("a,b\n1,x\n2,y\n", {"positive": "z"}, "never holds"),
        ("a,b\n1,x\n2,y\n", {"drop": "b"}, "holds the label"),
        ("1\n2\n1\n", {}, "no column to learn from"),
        ("a;b\n1,234;x\n2,345;y\n", {}, "data.decimal"),
        ("400,410,kind\n" + "1,2,a\n3,4,b\n" * 20, {}, "data.header"),
        ("x,2,3\n1,2,4\n2,3,5\n", {}, "data.header"),
        ("a,b\n1,é\n2,y\n".encode("cp1252"), {}, "data.charset"),
        (gzip.compress(b"a,b\n1,x\n2,y\n", mtime=0)[:-12], {}, "cut short"),
        (b"PAR1\x15 and nothing more", {}, "Parquet"),
    ],
)
def test_bad_input_names_its_cause(content, keys, cause, load):
    with pytest.raises(InputError, match=cause):
        load(content, **keys)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path, cause in ((tmp_path / "*.csv", "does not exist"), (tmp_path, "folder")):
        with pytest.raises(InputError, match=cause):
            load_data(DataSection(source=str(path)), None, 1)


def test_keys_settle_what_a_file_leaves_open(load):
    content = "größe;y\n1,234;a\n2,345;b\n".encode("cp1252")
    for decimal, first in ((",", 1.234), (".", 1234)):
        data = load(content, charset="cp1252", decimal=decimal, standardize=False)
        assert data.source.features[0, 0] == first


def test_ids_and_free_text_are_left_out_and_gaps_are_filled(load):
    rows = [f'{i},u{i},"note, {i}",{"?" if i == 3 else i % 2},{i % 3 == 0}\n' for i in range(31)]
    data = load("user_id,name,note,x,y\n" + "".join(rows), standardize=False)
    assert data.encoding.feature_names == ["x", "intercept"]
    assert data.source.features[3, 0] == pytest.approx(14 / 30)
    assert "Left out, as ids or free text: 'user_id', 'name', 'note'" in map(str, data.notes)
    assert "Filled 1 missing number with the training mean, in 'x'" in map(str, data.notes)


def test_labels_in_a_file_of_their_own(load, save, visits, text):
    features = text([row[:-1] for row in visits])
    labels = save(text([row[-1:] for row in visits]), "labels")
    data = load(features, labels=labels, test=save(features, "test"), test_labels=labels)
    check(data, visits)
    assert_array_equal(data.test.targets, data.source.targets)
    with pytest.raises(InputError, match=r"2 labels, but .* has 60 rows"):
        load(features, labels=save("yes\nno\n", "few"))


def test_two_chosen_classes_leave_the_others_out(load):
    data = load("x,y\n1,3\n2,8\n3,5\n4,3.0\n5,\n", positive=3, negative=[8], standardize=False)
    assert data.source.features[:, 0].tolist() == [1, 2, 4]
    assert data.source.targets.tolist() == [1, -1, 1]


def test_a_held_out_fraction_has_no_part_in_the_scaling(load, visits, text):
    data = load(text(visits), test=0.25)
    assert (data.rows, len(data.test.targets)) == (45, 15)
    assert data.source.features[:, 0].mean() == pytest.approx(0, abs=1e-12)
    assert not set(data.source.features[:, 0]) & set(data.test.features[:, 0])


@pytest.mark.parametrize("split", ["iid", "sorted", "dirichlet", "column"])
def test_every_row_goes_to_one_node(split, load, visits, text):
    data = load(text(visits), split=split, **({"by": "city"} if split == "column" else {}))
    shards = data.partition(1, 0, ["zürich", "oslo", "New York"]).shards
    assert sorted(np.concatenate(shards)) == list(range(60))
    assert all(len(shard) for shard in shards)
    if split == "column":
        assert {visits[1 + row][1] for row in shards[0]} == {"Zürich"}
        assert data.encoding.feature_names == ["weight", "calls", "intercept"]
    if split == "sorted":
        assert [set(data.source.targets[shard]) for shard in shards[::2]] == [{-1}, {1}]
