"""Rewrites the tables of scenario keys in reference.md from the schema.

Each table follows a comment that names its section. The meanings are kept from the page, so a new
key gets an empty one, which the tests refuse until it is written.
"""

import json
import re
from dataclasses import fields
from pathlib import Path

from pydantic import TypeAdapter

from peergrad.data.section import DataSection, DeclaredColumn
from peergrad.learning.algorithms import ALGORITHMS
from peergrad.scenario import FaultEntry, Scenario
from peergrad.scenario.algorithm import AlgorithmSection
from peergrad.scenario.compare import CompareEntry, ComparisonSection
from peergrad.scenario.graph import GraphSection
from peergrad.scenario.model import ModelSection
from peergrad.scenario.privacy import PrivacySection

PAGE = Path(__file__).with_name("reference.md")
SECTIONS = {
    "top": Scenario,
    "data": DataSection,
    "data.schema": DeclaredColumn,
    "graph": GraphSection,
    "model": ModelSection,
    "algorithm": AlgorithmSection,
    "privacy": PrivacySection,
    "faults": FaultEntry,
    "compare": CompareEntry,
    "comparison": ComparisonSection,
}
TYPES = {"integer": "integer", "number": "number", "string": "text", "boolean": "boolean"}
TYPES |= {"array": "list", "object": "table"}
TABLE = re.compile(r"(?m)^(<!-- keys: (.+) -->\n\n)((?:\|.*\n)*)")


def values(schema):
    """What a key takes, from its JSON schema."""
    if "anyOf" in schema:
        taken = dict.fromkeys(value for option in schema["anyOf"] for value in values(option))
        return [value for value in taken if value != "integer" or "number" not in taken]
    if "enum" in schema or "const" in schema:
        return [f"`{json.dumps(value)}`" for value in schema.get("enum") or [schema["const"]]]
    return [] if schema.get("type") == "null" else [TYPES[schema.get("type", "object")]]


def cells(schema):
    default = schema.get("default")
    given = default not in (None, [], {})
    return ", ".join(values(schema)), f"`{json.dumps(default)}`" if given else ""


def keys_of(section):
    if section in SECTIONS:
        keys = SECTIONS[section].model_json_schema()["properties"]
        return {f"`{key}`": cells(schema) for key, schema in keys.items() if key not in SECTIONS}
    return {  # each algorithm's own
        f"`{key}` of `{name}`": cells(schema)
        for name, kind in sorted(ALGORITHMS.items())
        if fields(kind)
        for key, schema in TypeAdapter(kind).json_schema()["properties"].items()
    }


def table(found):
    rows = [line.strip("|").split("|") for line in found[3].splitlines()]
    meanings = {row[0].strip(): row[-1].strip() for row in rows}
    lines = ["| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
    for key, (takes, default) in keys_of(found[2]).items():
        lines.append(f"| {key} | {takes} | {default} | {meanings.get(key, '')} |")
    return found[1] + "\n".join(lines) + "\n"


def regenerated():
    return TABLE.sub(table, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(regenerated())
