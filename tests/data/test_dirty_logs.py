"""Logs as sensors and spreadsheets leave them."""

import numpy as np
import pytest
from encoded import encode_file
from numpy.testing import assert_allclose

from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoding
from peergrad.data.loading import load_data
from peergrad.data.section import DataSection


def log(count=120, separator=",", **changes):
    """Each change is (row, text), for the column of its name."""
    rng = np.random.default_rng(1)
    temp, wind = rng.normal(20, 4, count).round(1), rng.gamma(4, 1.5, count).round(1)
    columns = {"temp": temp, "wind": wind, "demand": (2 * temp + wind).round(1)}
    columns = {name: [*map(str, values)] for name, values in columns.items()}
    for name, cells in changes.items():
        for row, text in cells:
            columns[name][row] = text
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(separator.join(row) + "\n" for row in rows)


def warnings(dataset):
    return [str(note) for note in dataset.notes if note.is_warning]


def test_a_clean_log_gets_no_warning(load):
    assert warnings(load(log())) == []


def test_a_saved_encoding_remembers_the_missing_values(load, save):
    encoding = load(log(), missing=[-200, "offline"]).encoding
    stored = Encoding.from_json(encoding.model_dump_json())
    features, _ = encode_file(stored, save("temp,wind\n-200,Offline\n", "new.csv"))
    assert_allclose(features, [[0, 0, 1]], atol=1e-12)


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#NAME?", "#REF!", "####", "Err:502"])
def test_a_spreadsheets_error_is_a_missing_value(error, load):
    broken, empty = (load(log(temp=[(0, cell)], wind=[(9, cell)])) for cell in (error, ""))
    assert_allclose(broken.source.features, empty.source.features)


@pytest.mark.parametrize("cell", ["(3.5)", "3.5-", "－３.５", "\x1b[31m-3.5\x1b[0m"])
@pytest.mark.parametrize("decimal", ".,")
def test_other_spellings_of_a_number(cell, decimal, load):
    odd, plain = (log(separator=";", temp=[(4, text)]) for text in (cell, "-3.5"))
    assert_allclose(load(odd.replace(".", decimal)).source.features, load(plain).source.features)


def test_numbers_with_a_unit_are_warned_of(load):
    [warning] = warnings(load(log(temp=[(row, f"{row * 7 % 50}.5 °C") for row in range(120)])))
    assert "'temp' is taken for text, as its numbers end in '°C'" in warning


def test_an_outlier_that_flattens_its_column_is_named_with_its_line(load):
    [warning] = warnings(load(log(wind=[(30, "812345")])))
    assert "flattens column 'wind': beside 812345 (line 32)" in warning


def test_a_short_row_is_an_error_that_names_the_key_which_skips_it(load):
    lines = log(150, " ").splitlines()[1:]
    lines[70] = lines[70].rpartition(" ")[0]
    with pytest.raises(InputError, match=r'(?s)line 71: 2 cells.*data.bad_rows = "skip"'):
        load("\n".join(lines))
    dataset = load("\n".join(lines), bad_rows="skip")
    assert dataset.rows == 149
    assert any(note.text.startswith("Skipped 1 bad row; first, line 71") for note in dataset.notes)


def test_rows_with_stray_words_are_skipped_in_the_test_file_too(load, save):
    dirty = log(temp=[(5, "ERR"), (6, "1e300")], demand=[(20, "oops")])
    dataset = load(dirty, bad_rows="skip", test=save(dirty, "test.csv"))
    assert dataset.rows == len(dataset.test.targets) == 117


def test_a_default_label_that_is_mostly_empty_is_warned_of(load):
    sparse = log(demand=[(row, "") for row in range(100)])
    assert "'demand', was taken as the label, but 83% of it is empty" in warnings(load(sparse))[0]
    assert warnings(load(sparse, label="demand")) == []


def test_a_label_of_texts_that_nearly_all_differ_is_refused(load):
    with pytest.raises(InputError, match="119 different values in 120 rows"):
        load(log(demand=[(row, f"note {max(row, 1)}") for row in range(120)]))


def test_a_label_of_few_whole_numbers_is_pointed_out(load):
    graded = log(demand=[(row, str(row % 4)) for row in range(120)])
    assert (
        '4 whole values: if they are classes, set model.loss = "softmax"'
        in load(graded).notes[1].text
    )


def test_full_width_letters_make_no_class_of_their_own(save):
    words = ["alarm", "normal", "ａｌａｒｍ"]
    section = DataSection(source=save(log(demand=[(row, words[row % 3]) for row in range(120)])))
    label = load_data(section, None, 1).encoding.label
    assert (label.names, label.counts) == (["alarm", "normal"], [80, 40])


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2], [2, 1, 0], [3, 0, 1, 2]], ids=str)
def test_logs_that_were_joined_are_matched_by_name_at_each_header(order, load):
    header, *rows = ([*line.split(","), "x"] for line in log().splitlines())
    first = [row[:3] for row in [header, *rows[:50]]]
    second = [[row[at] for at in order] for row in [header, *rows[50:90]]]
    third = [row[:3] for row in [header, *rows[90:]]]
    dataset = load("\n".join(",".join(row) for row in [*first, *second, *third]))
    assert_allclose(dataset.source.features, load(log()).source.features)
    assert_allclose(dataset.source.targets, load(log()).source.targets)
    assert "Matched the columns at 2 later headers" in map(str, dataset.notes)


@pytest.mark.parametrize("damage", [bytes(500), b"\xff\xfe\x93"], ids=["zeros", "noise"])
@pytest.mark.parametrize(
    "text",
    [
        log(),
        "".join(f'{{"a": {k * 7 % 11}, "y": {k % 2}}}\n' for k in range(120)),
        "".join(f"{k % 2} 1:{k}\n" for k in range(120)),
    ],
    ids=["table", "jsonl", "libsvm"],
)
def test_a_line_that_a_power_cut_damaged_can_be_skipped(text, damage, load):
    lines = text.encode().splitlines()
    lines[40] = lines[40][:3] + damage + lines[40][3:]
    with pytest.raises(InputError, match=r'data\.bad_rows = "skip"'):
        load(b"\n".join(lines))
    dataset = load(b"\n".join(lines), bad_rows="skip")
    assert dataset.rows == 119
    assert "Skipped 1 bad row; first, line 41: it has bytes that are not text" in map(
        str, dataset.notes
    )


def test_another_charset_is_not_taken_for_damage(load):
    with pytest.raises(InputError, match=r"data\.charset"):
        load(log().replace("temp", "temp °C").encode("cp1252"), bad_rows="skip")


def test_a_bad_libsvm_row_can_be_skipped(load):
    rows = [f"{k % 2} 1:{k} 3:1" for k in range(30)]
    assert load("\n".join([*rows, "1 3:1 1:2", "0 1:", *rows]), bad_rows="skip").rows == 60
