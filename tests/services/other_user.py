"""As another Unix user, tries a test's own sockets and folder, and prints what was open to it.

other_user.py FOLDER SERVER'S_PUBLIC_KEY KIND=ADDRESS...
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

NOBODY = 65534
OUTCOMES = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED


def gets_in(context, kind, address, server_key):
    with context.socket(getattr(zmq, kind)) as client:
        client.linger = 0
        if server_key:
            client.curve_publickey, client.curve_secretkey = zmq.curve_keypair()
            client.curve_serverkey = server_key.encode()
        with client.get_monitor_socket(OUTCOMES) as outcomes:
            client.connect(address)
            assert outcomes.poll(60_000), address
            event = recv_monitor_message(outcomes)["event"]
            client.disable_monitor()
    return event == zmq.EVENT_HANDSHAKE_SUCCEEDED


def readable(folder):
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(PermissionError, FileNotFoundError), Path(parent, name).open("rb"):
                yield str(Path(parent, name).relative_to(folder))


def main(folder, server_key, *doors):
    os.setgroups([])  # only now, since Python itself may lie in a folder that is closed to it
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    with zmq.Context() as context:
        joined = [
            door
            for door in doors
            if any(gets_in(context, *door.split("=", 1), key) for key in (None, server_key))
        ]
    print(json.dumps({"joined": joined, "read": sorted(readable(folder))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
