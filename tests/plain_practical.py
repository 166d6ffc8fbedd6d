"""The adaptive rule as docs/practical.md states it, in NumPy, for layers that share nothing. It keeps every loss."""

import numpy as np


class PlainMeans:
    def __init__(self, pairs):
        self.losses, self.deepest = [[] for _ in range(pairs)], np.zeros(pairs)
        self.dips, self.squares = [], 0.0
        self.lowest, self.unit, self.has_unit = 0.0, 1.0, False
        self.L = self.noise = self.depth = self.s = self.limit = 0.0

    def forget(self):
        self.losses, self.dips, self.squares = [[] for _ in self.losses], [], 0.0
        self.deepest[:] = 0

    def moments(self, pair):
        """The count, the mean and the standard error."""
        losses = np.array(self.losses[pair])
        n, centred = len(losses), losses - losses[:1]
        return n, losses[0] + centred.mean(), centred.std(ddof=1) / np.sqrt(n) if n > 1 else 0.0

    def add(self, pair, loss):
        self.losses[pair].append(loss)
        n, mean, error = self.moments(pair)
        if n > 2:
            dip = mean - error - loss
            self.squares += min(abs(dip), self.limit) ** 2
            self.deepest[pair] = max(self.deepest[pair], dip)
            self.dips += [dip] * int(dip > 0)

    def survey(self, steps):
        self.L, total = 0.15 * np.log(40 * (1 + steps / len(self.losses))), sum(map(len, self.losses))
        if not total:
            return
        n, means, errors = np.transpose([self.moments(pair) for pair, seen in enumerate(self.losses) if seen])
        self.lowest, dips = means.min(), np.array(self.dips)
        heights = (means - self.lowest - (errors - (self.limit or np.inf) / n).clip(0)).clip(0)
        spread = heights.mean()
        while 0 < (lower := heights[heights <= 3 * spread].mean()) < spread:
            spread = lower
        self.noise = 2 * dips.sum() / total
        self.depth = np.exp(np.average(np.log(dips), weights=dips)) if len(dips) else 0.0
        if spread + self.noise > 0:
            self.unit, self.has_unit = spread + self.noise, True
        self.s, self.limit = np.sqrt(self.squares / total), self.has_unit * self.unit * np.sqrt(total)

    def low(self, pair):
        if not self.losses[pair]:
            return self.lowest
        _, mean, error = self.moments(pair)
        return mean - error

    def least(self, pair, t):
        if not self.losses[pair]:
            return self.lowest - self.unit * np.sqrt(t)
        (n, _, error), low, L = self.moments(pair), self.low(pair), self.L
        D = max(self.deepest[pair], 2 * self.depth)
        share = 1 if n == 1 and self.noise else min(L / (2 * n), 1)
        margin = min(np.sqrt(L) * error / 2, self.limit * (1 + D / self.unit) / n) + self.s * np.sqrt(L / n) / 2
        return low - margin - L * D / n - share * max(low - self.lowest, 0)


class PlainRule:
    """`loss` is the coming problem's, at a rate of 1, and `share` is that of the forced exploration."""

    def __init__(self, layout, explorer):
        self.horizon, self.pairs, self.explorer = layout.horizon, layout.available.size, explorer.ravel()
        self.means, self.n_actions = PlainMeans(self.pairs), layout.n_actions
        self.loss, self.W, self.centre, self.least, self.counted, self.weights = np.zeros((6, self.pairs))
        self.episodes = self.t = self.solved_at = self.changes = self.solves = 0
        self.share = self.weight = self.G = 0.0
        self.is_weighted, self.terms = False, {}

    def variance(self, pair):
        n, _, error = self.means.moments(pair)
        return error**2 * (n - 1)

    def fails_tests(self, pair, loss, u):
        means, has_changed, is_biased = self.means, False, False
        if means.losses[pair]:
            n, mean, _ = means.moments(pair)
            self.terms.setdefault(pair, []).append((1 / u, loss - mean))
            w, r = np.transpose(self.terms[pair])
            has_changed = (w @ r) ** 2 > 16 * (w**2 @ r**2 + self.variance(pair) * (w @ w + w.sum() ** 2 / n))
        if self.counted[pair]:
            self.terms.setdefault("all", []).append(
                (self.explorer[pair] / u, self.least[pair] - loss, self.variance(pair))
            )
            w, r, v = np.transpose(self.terms["all"])
            is_biased = w @ r > 3 * np.sqrt(w**2 @ (r**2 + v))
        return np.array([has_changed, is_biased])

    def update(self, x, states, actions, losses):
        means, x, failed, is_due = self.means, x.ravel(), np.zeros(2, bool), False
        self.episodes, self.t = self.episodes + 1, self.t + 1
        t, played = self.t, (1 - self.share) * x + self.share * self.explorer
        for pair, loss in zip(states * self.n_actions + actions, losses, strict=True):
            u = played[pair] + 1 / t
            if self.is_weighted:
                limit = (means.unit + means.depth) * np.sqrt(t)
                residual = np.clip(loss - self.centre[pair], -limit, limit)
                self.W[pair] += (self.centre[pair] + residual) / u
                self.weights[pair] += 1 / u
                self.G += residual**2 / np.sqrt(u) / np.sqrt(played).sum()
            else:
                failed |= self.fails_tests(pair, loss, u)
            means.add(pair, loss)
            moved = self.weight * abs(means.least(pair, t) - self.least[pair]) / means.unit
            is_due |= (
                moved * np.sqrt(u if self.is_weighted else x[pair]) > 0.5
                or len(means.losses[pair]) > 2 * self.counted[pair]
            )
        has_doubled, waited = t & (t - 1) == 0, t - self.solved_at
        if failed.any() or has_doubled:
            self.terms = {}
        if failed.any():
            self.changes, self.t = self.changes + 1, 0
            self.is_weighted = failed[1] or self.changes > np.log(self.episodes)
            means.forget()
        longest = min(np.sqrt(t) / 2, self.pairs / self.horizon / 4 if self.is_weighted else np.inf)
        if is_due or failed.any() or has_doubled or waited >= longest:
            self.renew(max(self.t, 1))

    def renew(self, t):
        means = self.means
        means.survey(t * self.horizon)
        self.least = np.array([means.least(pair, t) for pair in range(self.pairs)])
        self.counted, self.solved_at = np.array([len(seen) for seen in means.losses]), self.t
        self.share, self.solves = min(0.3 * np.sqrt(self.pairs / (self.horizon * t)), 0.5), self.solves + 1
        if self.is_weighted:
            self.centre = np.array([means.low(pair) for pair in range(self.pairs)])
            eta = 0.3 / (means.unit * np.sqrt(t) + np.sqrt(self.G))
            self.loss = eta * (t * (self.least - means.lowest) + self.W - self.weights * self.centre)
        else:
            eta = 8 / (means.unit * np.sqrt(t))
            self.loss = eta * t * (self.least - means.lowest)
        self.weight = eta * t * means.unit
