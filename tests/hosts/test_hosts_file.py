"""The value of --hosts, as people type it."""

import pytest

from peergrad.base.errors import InputError
from peergrad.deploy.hosts_file import Site, read_hosts, remember, remembered
from peergrad.results.folder import RunFolder

pytestmark = pytest.mark.quick

CLEAN = [Site("a", slots=2, user="ada"), Site("b")]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "hosts"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_hosts(str(path))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a slots=2 user=ada\nb\n",
        "\ufeffa slots=2 user=ada\r\nb",
        "# Ada's lab\n\n  a\tSlots = 2\tuser= ada  # the big one\n\nb\n\n",
        "a, slots=2, user=ada,\nb;",
        "a:slots=2;user=ada\nb",
        "a\u00a0slots=2 user=“ada”\nb\u200b",
        "a user=ada\nb\na user=ada\n",
    ],
)
def test_files_as_typed_give_the_clean_files_hosts(read, text):
    assert read(text) == CLEAN


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ("a,b,c", ["a", "b", "c"]),
        (" a, ada@b, ", ["a", "ada@b"]),
        ("n[08-10,12].lab,x", ["n08.lab", "n09.lab", "n10.lab", "n12.lab", "x"]),
        ("ssh://a:2222,fd00::1", ["ssh://a:2222", "fd00::1"]),
    ],
)
def test_lists(value, names):
    assert [site.name for site in read_hosts(value)] == names


def test_values_keep_what_is_in_them(read):
    line = r"""a user=LAB\ada command="/my #1/pg" prefix='A = b, c=d;' ports=7000-7009"""
    assert read(line) == [
        Site("a", user=r"LAB\ada", command="/my #1/pg", prefix="A = b, c=d;", ports=(7000, 7009))
    ]
    assert read("a command=/opt/c#/pg")[0].command == "/opt/c#/pg"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a\nb:4", "line 2: .* could mean a port or slots"),
        ("a 4", "slots=4"),
        ("host,slots\na,4", "line 2: .* is a number"),
        ("a b", "line of its own"),
        ("a slot=4", "Did you mean slots"),
        ("a slots=four", "whole numbers"),
        ("a port=70000", "1 to 65535"),
        ("a slots=1 slots=2", "one value"),
        ("a command='/opt", "line 1: No closing quotation"),
        ("[workers]\na", "start with a host's name"),
        ("n[9-1]", "count upwards"),
        ("n[1-999999999]", "at most 1,000"),
        ("# nobody\n", "no host"),
        ("a slots=0", "no host with a slot"),
        ("a\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_what_is_unclear_is_refused_with_the_reason(read, content, said):
    with pytest.raises(InputError, match=said):
        read(content)


def test_a_missing_file_is_not_taken_for_a_host(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_hosts(str(tmp_path / "hosts"))


def test_a_run_folder_remembers_its_hosts(tmp_path):
    sites, folder = [Site("a", 3, ports=(7000, 7009), prefix="x;"), Site("b")], RunFolder(tmp_path)
    assert remembered(folder) is None
    remember(sites, folder)
    assert remembered(folder) == sites
