"""The small install is the whole one's source, with fewer of its libraries."""

import re
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from running import peergrad_here

from peergrad.base.install import LEFT_OUT

WHOLE, SMALL = (
    tomllib.loads((Path(__file__).parents[1] / folder / "pyproject.toml").read_text())
    for folder in (".", "boards")
)


def test_it_has_the_same_source_version_and_bounds():
    shipped = SMALL["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    packages = WHOLE["tool"]["hatch"]["build"]["only-include"]
    assert shipped == {f"../{name}": f"peergrad/{name}" for name in packages}
    for key in ("name", "dynamic", "requires-python", "scripts"):
        assert SMALL["project"][key] == WHOLE["project"][key]
    assert set(SMALL["project"]["dependencies"]) < set(WHOLE["project"]["dependencies"])


def test_every_library_that_it_leaves_out_is_explained():
    lacking = set(WHOLE["project"]["dependencies"]) - set(SMALL["project"]["dependencies"])
    homes = packages_distributions()
    explained = {name.replace("_", "-") for module in LEFT_OUT for name in homes.get(module, ())}
    assert {re.match(r"[\w-]+", line)[0] for line in lacking} <= explained


def test_a_command_that_needs_more_says_so(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with zipfile.ZipFile(tmp_path / "rows.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    result = peergrad_here("run", "--data", "rows.xlsx", cwd=tmp_path)
    assert result.returncode == 2
    assert "needs openpyxl" in result.stderr
    assert "`pip install .`" in result.stderr
