"""The rules of docs/algorithms.md, node by node. Only samples and a graph are peergrad's."""

import numpy as np


def laplacian(neighbours):
    nodes = range(len(neighbours))
    adjacency = np.array([[float(j in neighbours[k]) for j in nodes] for k in nodes])
    return np.diag(adjacency.sum(axis=1)) - adjacency


def combination_weights(neighbours, rule):
    """a[j, k] is what node k gives to node j."""
    degree = [len(own) for own in neighbours]
    a = np.zeros((len(degree), len(degree)))
    for k, own in enumerate(neighbours):
        for j in own:
            most = {"metropolis": max(degree[j], degree[k]), "uniform": degree[k]}
            a[j, k] = 1 / (1 + most.get(rule, max(degree)))
        a[k, k] = 1 - a[:, k].sum()
    return a


def onto_ball(x, radius):
    return x if radius is None or np.linalg.norm(x) <= radius else x * radius / np.linalg.norm(x)


def onto_diamond(x, radius):
    """The ℓ₁ ball, by bisection on the threshold."""
    if radius is None or abs(x).sum() <= radius:
        return x
    low, high = 0.0, abs(x).max()
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if (abs(x) - middle).clip(0).sum() > radius else (low, middle)
    return np.sign(x) * (abs(x) - high).clip(0)


class Loop:
    """`transit(round, sender, receiver)` is a message's delay in rounds, or None if it is lost."""

    def __init__(self, trial, loss, rho, step, weights="metropolis", transit=None, **shared):
        network = trial.network
        self.nodes = range(network.nodes)
        self.neighbours = [network.neighbours[network.span(k)].tolist() for k in self.nodes]
        self.a = combination_weights(self.neighbours, weights)
        self.w = [row.copy() for row in trial.initial]
        self.rounds = range(1, trial.config.rounds + 1)
        self.loss, self.rho, self.step = loss, rho, step
        self.transit = transit or (lambda *_: 0)
        self.local_steps, self.window = shared.get("local_steps", 1), shared.get("window", 1)
        self.batch_size, self.wire = shared.get("batch_size", 1), shared.get("wire", "float64")
        self.cap = shared.get("cap", 0.0)  # the loss's c, under the auto step
        count = len(self.rounds) * self.batch_size
        self.samples = [trial.partition.feed(k).take(0, count) for k in self.nodes]
        self.in_flight = {(j, k): [] for k in self.nodes for j in self.neighbours[k]}

    def gradient(self, k, i, w):
        used = range(max(i - self.window, 0) * self.batch_size, i * self.batch_size)
        total = np.zeros_like(w)
        for index in used:
            block, targets = (part[index] for part in self.samples[k])
            reach = max(self.step(i) * self.cap * (block**2).sum(), 1)
            for h, y in zip(block, targets, strict=True):
                if self.loss == "logistic":
                    slope = -y / (1 + np.exp(y * h @ w))
                elif self.loss == "hinge":
                    slope = -y * (y * h @ w < 1)
                else:
                    slope = {"squared": 1, "block-squared": 2}[self.loss] * (h @ w - y)
                total += slope * h / reach
        return total / len(used) + self.rho * w

    def exchange(self, i, message):
        """Send `message(sender, receiver)`. Gives each node {neighbour: (round sent, vectors)}."""
        inboxes = [{} for _ in self.nodes]
        for (j, k), queue in self.in_flight.items() if i % self.local_steps == 0 else ():
            if (delay := self.transit(i, j, k)) is not None:
                queue.append((i, i + delay, np.array(message(j, k), self.wire).astype(float)))
            if due := [(sent, vectors) for sent, arrival, vectors in queue if arrival <= i]:
                inboxes[k][j] = due[-1]
                queue[:] = [entry for entry in queue if entry[0] > due[-1][0]]
        return inboxes

    def swap(self, i, values, late="use"):
        return [
            {j: value for j, (sent, value) in inbox.items() if late == "use" or sent == i}
            for inbox in self.exchange(i, lambda j, _: values[j])
        ]

    def folded(self, k, own, heard):
        return sum(self.a[j, k] * heard.get(j, own) for j in self.nodes)

    def adapted(self, i):
        return [w - self.step(i) * self.gradient(k, i, w) for k, w in enumerate(self.w)]

    def diffusion(self, missing="fold", late="use"):
        last = [{} for _ in self.nodes]
        for i in self.rounds:
            psi = self.adapted(i)
            for k, heard in enumerate(self.swap(i, psi, late)):
                last[k] |= heard
                if missing == "renormalize":
                    present = heard | {k: psi[k]}
                    weights = [self.a[j, k] for j in present]
                    self.w[k] = np.average([*present.values()], axis=0, weights=weights)
                else:
                    self.w[k] = self.folded(k, psi[k], last[k] if missing == "stale" else heard)
            yield np.array(self.w)

    def consensus(self):
        for i in self.rounds:
            self.w = [
                self.folded(k, w, heard) - self.step(i) * self.gradient(k, i, w)
                for k, (w, heard) in enumerate(zip(self.w, self.swap(i, self.w), strict=True))
            ]
            yield np.array(self.w)

    def exact_diffusion(self):
        """As its authors write it, which is for an exchange in every round."""
        old_psi = self.w
        for i in self.rounds:
            psi = self.adapted(i)
            phi = [psi[k] + self.w[k] - old_psi[k] for k in self.nodes]
            inboxes, old_psi = self.swap(i, phi), psi
            self.w = [(phi[k] + self.folded(k, phi[k], inboxes[k])) / 2 for k in self.nodes]
            yield np.array(self.w)

    def exact_diffusion_with_local_steps(self):
        correction = np.zeros_like(self.w)
        for i in self.rounds:
            phi = self.adapted(i) + correction
            inboxes = self.swap(i, phi)
            self.w = [(phi[k] + self.folded(k, phi[k], inboxes[k])) / 2 for k in self.nodes]
            correction = correction + (self.w - phi) / self.local_steps
            yield np.array(self.w)

    def saddle_point(self, variant="damped", radius=None, dual_radius=None):
        sigma = np.linalg.eigvalsh(laplacian(self.neighbours))[-1]
        # held[k, j] is the edge's multiplier if k < j, and otherwise k's copy of it.
        held = {link: np.zeros_like(self.w[0]) for link in self.in_flight}
        for i in self.rounds:
            epsilon = self.step(i)
            eta = epsilon if variant == "printed" else min(epsilon, 1 / (4 * epsilon * sigma))
            for k, inbox in enumerate(self.exchange(i, lambda j, k: (self.w[j], held[j, k]))):
                x = self.w[k]
                gaps = {j: x - theirs for j, (_, (theirs, _)) in inbox.items()}
                held.update({(k, j): copy for j, (_, (_, copy)) in inbox.items() if j < k})
                pull = sum(held[k, j] if k < j else -held[k, j] for j in self.neighbours[k])
                damping = sum(gaps.values()) / sigma if variant == "damped" else 0
                moved = x - epsilon * (self.gradient(k, i, x) + pull) - damping
                self.w[k] = onto_ball(moved, radius)
                for j in self.neighbours[k]:  # a copy too, as a narrow wire can round it outwards
                    ascent = eta * gaps.get(j, 0) if k < j else 0
                    held[k, j] = onto_diamond(held[k, j] + ascent, dual_radius)
            yield np.array(self.w)
