"""Sufficient statistics: each row's log-likelihood as a parabola in its score, summed.

With x the context and f the arm's features, each led by a 1, all arms share weights on
z = (f ⊗ x, past), where `past` is 1 for rows from before the latest change. Each arm has a term of its
own, and up to a number of arms have slopes on x. A parabola is a precision h and an information b.
Every row of every array here sums one regressor times (h·z, b).
"""

from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel, span

PAST, INFORMATION = -2, -1  # columns


class Statistics(NamedTuple):
    shared: Array  # (z, z + 1)
    arms: Array  # (arms, z + 1)
    slopes: Array  # (blocks, x − 1, z + 1)

    @classmethod
    def empty(cls, n_context: int, n_features: int) -> Statistics:
        width = n_context * n_features + 2
        return cls(*map(np.zeros, ((width - 1, width), (0, width), (0, n_context - 1, width))))

    @property
    def shape(self) -> tuple[int, int]:
        """The lengths of x and f."""
        n_context = self.slopes.shape[1] + 1
        return n_context, (len(self.shared) - 1) // n_context

    def plus(self, other: Statistics, weight: float) -> Statistics:
        return Statistics(*(own + weight * more for own, more in zip(self, other, strict=True)))

    def times(self, weight: float) -> Statistics:
        return Statistics(*(weight * own for own in self))

    def grown(self, n_context: int, n_features: int, n_arms: int, n_blocks: int) -> Statistics:
        """With further regressors, which were 0 in every row so far."""
        context, features = self.shape
        size = n_context * n_features
        old = np.append(
            np.arange(size).reshape(n_features, -1)[:features, :context], [size, size + 1]
        )
        shared, arms = np.zeros((size + 1, size + 2)), np.zeros((n_arms, size + 2))
        slopes = np.zeros((n_blocks, n_context - 1, size + 2))
        shared[old[:-1, None], old], arms[: len(self.arms), old] = self.shared, self.arms
        slopes[: len(self.slopes), : context - 1, old] = self.slopes
        return Statistics(shared, arms, slopes)

    def as_past(self, earlier_shift: float) -> Statistics:
        """With `past` at 1 in every row. Those that had it already are moved by its known weight."""
        moved = self.times(1.0)
        for sums in moved:
            sums[..., INFORMATION] -= earlier_shift * sums[..., PAST]
            sums[..., PAST] = sums[..., 0]
        moved.shared[-1] = moved.shared[0]
        return moved


@kernel
def add_rows(
    sums: Statistics,
    blocks: Array,
    contexts: Array,
    features: Array,
    arms: Array,
    parabolas: Array,
    past: float,
) -> None:
    """`parabolas` is (rows, 2), and may be negative. `blocks` has each arm's slopes, or -1."""
    shared, own, slopes = sums
    size, n_context = len(shared), contexts.shape[1]
    z, weighted = np.empty(size), np.empty(size + 1)
    for row, arm in enumerate(arms):
        precision, information = parabolas[row, 0], parabolas[row, 1]
        if precision == 0 and information == 0:
            continue
        for feature in range(features.shape[1]):
            for at in range(n_context):
                z[feature * n_context + at] = features[row, feature] * contexts[row, at]
        z[-1], weighted[size] = past, information
        for at in span(0, size):
            weighted[at] = precision * z[at]
        for line in span(0, size):
            lead = z[line]
            for at in span(0, size + 1):
                shared[line, at] += lead * weighted[at]
        for at in span(0, size + 1):
            own[arm, at] += weighted[at]
        block = blocks[arm]
        if block >= 0:
            for line in span(0, n_context - 1):
                lead = contexts[row, line + np.uint64(1)]
                for at in span(0, size + 1):
                    slopes[block, line, at] += lead * weighted[at]
