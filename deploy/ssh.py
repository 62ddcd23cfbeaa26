"""Starting a supervisor through the system's ssh, so that the user's configuration applies."""

import shlex
import shutil

from peergrad.base.errors import InputError
from peergrad.deploy.hosts_file import Site
from peergrad.deploy.lease import LONGEST_SILENCE_S
from peergrad.deploy.supervise import LOGGED_IN
from peergrad.deploy.supervisors import Host

_SSH_FAILED, _NOT_RUNNABLE, _NOT_FOUND = 255, 126, 127
_KEEPALIVE_S = 5


class Ssh:
    def open(self, host: Host, site: Site) -> None:
        if not shutil.which("ssh"):
            raise InputError("--hosts needs ssh, which is not on the PATH. Install OpenSSH.")
        host.open(ssh_command(site))

    def explain(self, site: Site, status: int | None, words: str) -> tuple[str, str]:
        login = f"`{shlex.join(['ssh', *_destination(site)])}`"
        program = site.command or "peergrad"
        path = "or give its path as command=... in a hosts file."
        if status is None or (status == _SSH_FAILED and "timed out" in words):
            return (
                f"unreachable: no answer within {site.timeout_s} s",
                f"Check that it is up and that {login} works. If it is only slow, "
                "give it timeout=60 in a hosts file.",
            )
        if status in (_NOT_FOUND, _NOT_RUNNABLE):
            fault = "was not found" if status == _NOT_FOUND else "cannot be run"
            return f"{program} {fault} there", f"Install peergrad on the PATH that ssh gets, {path}"
        if status != _SSH_FAILED:
            return (
                f"{program} there is broken, or a different program (exit status {status})",
                f"Install the same peergrad as here, {path}",
            )
        if "bad configuration option: remotecommand" in words.lower():
            return "this machine's ssh is too old", "Put OpenSSH 7.6 or later on the PATH here."
        if "Host key verification failed" in words:
            return "its host key is unknown or has changed", f"Run {login} once, and check the key."
        if "Permission denied" in words or "authentication failures" in words:
            return (
                "the login was refused",
                f"{login} must work without a password: use ssh-copy-id or ssh-add, "
                "or give user=... in a hosts file.",
            )
        return "unreachable", f"Check its name and port, that sshd runs, and that {login} works."


def ssh_command(site: Site) -> list[str]:
    options = {
        "BatchMode": "yes",  # there is no terminal to ask on
        "RemoteCommand": "none",
        "ConnectTimeout": site.timeout_s,
        # For an ssh whose launcher was killed while the network was down.
        "ServerAliveInterval": _KEEPALIVE_S,
        "ServerAliveCountMax": int(LONGEST_SILENCE_S // _KEEPALIVE_S) + 1,
    }
    flags = [word for key, value in options.items() for word in ("-o", f"{key}={value}")]
    return ["ssh", "-T", *flags, *_destination(site), _remote_line(site)]


def _destination(site: Site) -> list[str]:
    user = ["-l", site.user] if site.user else []
    return [*user, *(["-p", str(site.port)] if site.port else []), "--", site.name]


def _remote_line(site: Site) -> str:
    """For the remote shell. The prefix alone is shell text."""
    program = site.command or "peergrad"
    home = "~/" if program.startswith("~/") else ""
    word = home + shlex.quote(program.removeprefix(home))
    return f"echo {LOGGED_IN}; {site.prefix or ''} {word} supervise"
