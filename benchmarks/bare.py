"""The workload on blocking ZeroMQ sockets, with no header, check or deadline. Prints rounds/s."""

import multiprocessing
import sys
import time

import numpy as np
import zmq

from benchmarks.workload import NODES, UNTIMED_ROUNDS, descend, shard


def work(node, features, rounds, ports, barrier, spans):
    table, labels = shard(node, features)
    labels = labels.tolist()
    with zmq.Context() as context:
        context.rcvtimeo, context.linger = 60_000, 0
        pull, *pushes = (context.socket(kind) for kind in (zmq.PULL, zmq.PUSH, zmq.PUSH))
        ports[node] = pull.bind_to_random_port("tcp://127.0.0.1")
        barrier.wait()
        for push, side in zip(pushes, (-1, 1), strict=True):
            push.connect(f"tcp://127.0.0.1:{ports[(node + side) % NODES]}")

        w, by_parity = np.zeros(features), ([], [])  # a neighbour is at most one round ahead
        for round_ in range(-UNTIMED_ROUNDS, rounds):
            if round_ == 0:
                barrier.wait()
                spans[2 * node] = time.monotonic()
            descend(w, table[round_ % len(table)], labels[round_ % len(table)])
            frame = w.tobytes() + bytes([round_ % 2])
            for push in pushes:
                push.send(frame)
            arrived = by_parity[round_ % 2]
            while len(arrived) < 2:
                frame = pull.recv()
                by_parity[frame[-1]].append(frame)
            while arrived:
                w += np.frombuffer(arrived.pop(), count=features)
            w *= 1 / 3
        spans[2 * node + 1] = time.monotonic()
        barrier.wait()
        for socket in (pull, *pushes):
            socket.close()


if __name__ == "__main__":
    features, rounds = map(int, sys.argv[1:])
    fork = multiprocessing.get_context("fork")
    shared = (fork.Array("i", NODES), fork.Barrier(NODES, timeout=60), fork.Array("d", 2 * NODES))
    workers = [fork.Process(target=work, args=(k, features, rounds, *shared)) for k in range(NODES)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    if any(worker.exitcode for worker in workers):
        sys.exit("a worker failed")
    print(rounds / (max(shared[2]) - min(shared[2])))
