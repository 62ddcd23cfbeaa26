"""The value of `--hosts`: names with commas between, or a file with a host on each line."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from peergrad.deploy.sites import Site
from peergrad.experiments.wording import shown, suggestion
from peergrad.learning.errors import InputError
from peergrad.monitor.folder import RunFolder

MAX_HOSTS = 1000
MAX_FILE_CHARACTERS = 1 << 20
MAX_LINE_CHARACTERS = 4096
RECORD, RECORD_FORMAT = "hosts.json", 1
_EXAMPLE = "A line looks like: node1 slots=4 user=ada port=2222"


def read_hosts(value: str) -> list[Site]:
    path = Path(value).expanduser() if value.startswith("~/") else Path(value)
    looks_like_file = "/" in value.removeprefix("ssh://") or path.suffix in (".txt", ".toml")
    try:
        is_file = ("," not in value and looks_like_file) or os.path.isfile(path)  # noqa: PTH113
        with_keys = _read_file(path) if is_file else None
    except OSError as error:
        raise InputError(f"--hosts: cannot read {value}: {error.strerror}.") from None
    sites = _merged(_named(value) if with_keys is None else with_keys)
    if not any(site.slots for site in sites):
        raise InputError(f"--hosts: {shown(value)} names no host with a slot.\n{_EXAMPLE}")
    if len(sites) > MAX_HOSTS:
        raise InputError(f"--hosts: {len(sites):,} hosts are over the limit of {MAX_HOSTS:,}.")
    if sum(site.is_home for site in sites) > 1:
        raise InputError("--hosts: localhost has lines that differ. Give it one.")
    return sites


def remember(sites: list[Site], folder: RunFolder) -> None:
    content = {"format": RECORD_FORMAT, "hosts": [asdict(site) for site in sites]}
    folder.write_json(folder.path / RECORD, content)


def remembered(folder: RunFolder) -> list[Site] | None:
    path = folder.path / RECORD
    try:
        if (content := folder.read_json(path)) is None:
            return None
        return [
            Site(**entry | {"ports": entry["ports"] and tuple(entry["ports"])})
            for entry in content["hosts"]
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Give --hosts again.") from error


def _read_file(path: Path) -> list[Site]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(f"{path} is over the limit of 1 MB for a hosts file.")
    sites = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            sites += _sites_on(line)
        except (ValueError, InputError) as error:
            stop = "" if str(error).endswith((".", "?")) else "."
            raise InputError(f"{path}, line {number}: {error}{stop}\n{_EXAMPLE}") from None
    return sites


def _sites_on(line: str) -> list[Site]:
    if len(line) > MAX_LINE_CHARACTERS or "\0" in line:
        raise InputError("this is not a host with its keys")
    # Spaces round an equals sign are dropped, outside quotes.
    line = re.sub(r"""("[^"]*"|'[^']*')|\s*=\s*""", lambda found: found[1] or "=", line)
    words = shlex.split(line, comments=True)
    if not words:
        return []
    names = words.pop(0)
    while words and names.endswith(",") and "=" not in words[0]:
        names += words.pop(0)
    if re.match(r"\w+=|\[+[\w.]+\]", names):
        raise InputError(f"it must start with a host's name, and starts with {shown(names)}")
    given: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f"{shown(word)} is not key=value. Put each host on a line of its own")
        if (key := key.lower()) not in _KEYS:
            raise InputError(f"{shown(key)} is not a key. {suggestion(key, _KEYS)}")
        field, read = _KEYS[key]
        if field in given or not text:
            raise InputError(f"give {key} one value")
        given[field] = read(key, text)
    return [replace(site, **given) for site in _named(names)]


def _named(names: str) -> list[Site]:
    sites = [Site(name.strip()) for name in names.split(",") if name.strip()]
    for site in sites:
        if found := re.fullmatch(r"([^:]+):(\d+)", site.name):
            raise InputError(
                f"{shown(site.name)} could mean a port or slots. In a hosts file, write "
                f"`{found[1]} port={found[2]}` or `{found[1]} slots={found[2]}`."
            )
    return sites


def _merged(sites: Iterable[Site]) -> list[Site]:
    """A host that is repeated, as in a scheduler's node file, gets one login and all its slots."""
    slots: dict[Site, int] = {}
    for site in sites:
        key = replace(site, slots=0)
        slots[key] = slots.get(key, 0) + site.slots
    return [replace(site, slots=count) for site, count in slots.items()]


def _whole(least: int, most: int) -> Callable[[str, str], int]:
    def read(key: str, text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise InputError(f"{key} takes whole numbers from {least} to {most}, not {shown(text)}")
        return int(text)

    return read


_port = _whole(1, 65535)


def _port_range(key: str, text: str) -> tuple[int, int]:
    first, _, last = text.replace(":", "-").partition("-")
    ends = _port(key, first), _port(key, last or first)
    return min(ends), max(ends)


def _text(_: str, text: str) -> str:
    return text


_KEYS: dict[str, tuple[str, Callable[[str, str], object]]] = {
    "slots": ("slots", _whole(0, 1_000_000)),
    "user": ("user", _text),
    "port": ("port", _port),
    "command": ("command", _text),
    "prefix": ("prefix", _text),
    "address": ("address", lambda _, text: text.strip("[]")),
    "ports": ("ports", _port_range),
    "timeout": ("timeout_s", _whole(1, 3600)),
}
