"""Hosts as the user describes them: names with commas between, or a file with one on each line."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from peergrad.base.errors import InputError
from peergrad.base.text import shown, suggestion
from peergrad.deploy.supervisors import HOME, Host
from peergrad.results.folder import RunFolder

MAX_HOSTS = 1000
MAX_ENTRIES = 200_000  # a scheduler's node file has one for each core
MAX_FILE_CHARACTERS = 1 << 20
MAX_LINE_CHARACTERS = 4096
RECORD, RECORD_FORMAT = "hosts.json", 1
_EXAMPLE = "A line looks like: node1 slots=4 user=ada port=2222"
# What a word processor or a web page makes of plain text.
_AS_TYPED = str.maketrans("“”‘’\u00a0", "\"\"'' ", "\u200b\ufeff")
_OUTSIDE_QUOTES = (
    (r"(?:^|\s)#.*", ""),
    (r"\s*=\s*", "="),
    (r"\s*[,;:]\s*(?=[A-Za-z_]+=)", " "),
    (r"[,;]\s*$", ""),
)


@dataclass(frozen=True)
class Site:
    name: str
    slots: int = 1
    user: str | None = None
    port: int | None = None  # ssh's
    command: str | None = None  # the path of peergrad there
    prefix: str | None = None  # shell text to put before it
    address: str | None = None  # at which the other hosts reach it
    ports: tuple[int, int] | None = None  # the first and the last that it may listen on
    timeout_s: int = 8  # for the login

    @property
    def is_home(self) -> bool:
        """This machine needs no login."""
        return self.name == HOME and not (self.user or self.port or self.command or self.prefix)


class Carrier(Protocol):
    def open(self, host: Host, site: Site) -> None:
        """Start the site's supervisor, without waiting for it."""

    def explain(self, site: Site, status: int | None, words: str) -> tuple[str, str]:
        """The cause and the fix, when no supervisor greeted. With no status, time ran out."""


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
            if len(sites) > MAX_ENTRIES:
                raise InputError(f"over {MAX_ENTRIES:,} hosts are listed by here")
        except (ValueError, InputError) as error:
            stop = "" if str(error).endswith((".", "?")) else "."
            raise InputError(f"{path}, line {number}: {error}{stop}\n{_EXAMPLE}") from None
    return sites


def _sites_on(line: str) -> list[Site]:
    if len(line) > MAX_LINE_CHARACTERS or "\0" in line:
        raise InputError("this is not a host with its keys")
    if not (words := _words(line)):
        return []
    names = words.pop(0)
    while words and names.endswith(",") and "=" not in words[0]:
        names += words.pop(0)
    if re.match(r"\w+=|\[", names):
        raise InputError(f"it must start with a host's name, and starts with {shown(names)}")
    given: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if word.isdecimal():
            raise InputError(f"say what {shown(word)} is, as in slots=4 or port=2222")
        if not equals:
            raise InputError(
                f"{shown(word)} is not key=value. Put each host on a line of its own, "
                "and quotes round a value with spaces"
            )
        if (key := key.lower()) not in _KEYS:
            raise InputError(f"{shown(key)} is not a key. {suggestion(key, _KEYS)}")
        field, read = _KEYS[key]
        if field in given or not text:
            raise InputError(f"give {key} one value")
        given[field] = read(key, text)
    return [replace(site, **given) for site in _named(names)]


def _words(line: str) -> list[str]:
    """As a shell splits them, but a backslash is itself, as in DOMAIN\\user."""
    line = line.translate(_AS_TYPED)
    for pattern, tidy in _OUTSIDE_QUOTES:
        line = re.sub(rf"""("[^"]*"|'[^']*')|{pattern}""", partial(_unless_quoted, tidy), line)
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(lexer)


def _unless_quoted(replacement: str, found: re.Match[str]) -> str:
    return found[1] or replacement


def _named(names: str) -> list[Site]:
    listed = (name.strip() for name in re.split(r",(?![\d,-]*\])", names))
    sites = [Site(each) for name in listed if name for each in _expanded(name)]
    for site in sites:
        if found := re.fullmatch(r"([^:]+):(\d+)", site.name):
            raise InputError(
                f"{shown(site.name)} could mean a port or slots. In a hosts file, write "
                f"`{found[1]} port={found[2]}` or `{found[1]} slots={found[2]}`."
            )
        if site.name.isdecimal():
            raise InputError(
                f"{shown(site.name)} is a number, not a host. Name the hosts, as in a,b,c; "
                "a hosts file gives each its slots=4."
            )
    return sites


def _expanded(name: str) -> list[str]:
    """node[01-03,7], as Slurm and pdsh write it."""
    span = r"\d{1,9}(?:[-:]\d{1,9})?"
    if not (found := re.fullmatch(rf"([^[]+)\[({span}(?:,{span})*)\]([^[]*)", name)):
        return [name]
    numbers: list[str] = []
    for part in found[2].split(","):
        first, _, last = part.replace(":", "-").partition("-")
        counted = range(int(first), int(last or first) + 1)
        if not 0 < len(counted) <= MAX_HOSTS - len(numbers):
            raise InputError(f"{shown(name)} must count upwards, to at most {MAX_HOSTS:,} hosts.")
        numbers += [str(number).zfill(len(first)) for number in counted]
    return [f"{found[1]}{number}{found[3]}" for number in numbers]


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
