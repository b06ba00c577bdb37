"""Rows of features as the regressors of the hierarchical model."""

from dataclasses import dataclass

import numpy as np

from palate.compute import Array, kernel, span
from palate.contextual.scaling import CENTRE, GAIN, LIMIT, SHARE, fit_scaling

_SAMPLE = 2000  # rows from which the principal directions are found


@dataclass(eq=False)
class Side:
    """The context's columns or the arm's, as a leading 1 and features of about unit length in all.

    Columns too many for `most` are replaced by their principal directions.
    """

    most: int
    columns: Array
    centres: Array
    gains: Array
    projection: Array  # (directions, projected columns), which are the first ones
    share: float

    @classmethod
    def of(cls, rows: Array, columns: Array, most: int) -> Side:
        if not rows.size or not len(columns):
            return cls(most, columns[:0], np.zeros(0), np.zeros(0), np.zeros((0, 0)), 1.0)
        scaling = fit_scaling(rows[:, columns])
        varies = scaling[GAIN] > 0
        own = columns[varies], scaling[CENTRE, varies], scaling[GAIN, varies]
        side = cls(most, *own, np.zeros((0, 0)), min(float(scaling[SHARE, 0]), 2.0))
        if varies.sum() > most:
            sample = side.encoded(rows, np.arange(0, len(rows), 1 + len(rows) // _SAMPLE))[:, 1:]
            # Some room is left for columns that come later.
            basis = np.random.default_rng(0).standard_normal((sample.shape[1], most * 7 // 8))
            for _ in range(6):  # subspace iteration
                basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
            side.projection = np.ascontiguousarray(basis.T)
        return side

    @property
    def size(self) -> int:
        return 1 + len(self.columns) + self.projection.shape[0] - self.projection.shape[1]

    def holds(self, columns: list[int]) -> Array:
        """Which regressors, after the leading 1, are these columns."""
        plain = np.isin(self.columns[self.projection.shape[1] :], columns)
        return np.append(np.zeros(len(self.projection), bool), plain)

    def extend(self, rows: Array, columns: Array, usual: Array, always: bool = False) -> None:
        """Take in columns that first differ from the `usual` in these rows, while there is room."""
        unused = np.setdiff1d(columns, self.columns, assume_unique=True)
        gaps = np.nan_to_num(np.abs(rows[:, unused] - usual[unused])).max(axis=0, initial=0)
        room = None if always else max(self.most + 1 - self.size, 0)
        new = np.flatnonzero(gaps > 1e-12 * np.abs(usual[unused]) + 1e-100)[:room]
        self.columns = np.append(self.columns, unused[new])
        self.centres = np.append(self.centres, usual[unused[new]])
        self.gains = np.append(self.gains, 1 / gaps[new])

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array, float]:
        return self.columns, self.centres, self.gains, self.projection, self.share

    def encoded(self, features: Array, rows: Array) -> Array:
        return encode(self.arrays, features, rows)


@kernel
def encode(side: tuple[Array, Array, Array, Array, float], features: Array, rows: Array) -> Array:
    columns, centres, gains, projection, share = side
    directions, projected = projection.shape
    encoded = np.ones((len(rows), 1 + directions + len(columns) - projected))
    standard = np.empty(len(columns))
    for at, row in enumerate(rows):
        for own in span(0, len(columns)):
            value = (features[row, columns[own]] - centres[own]) * gains[own]
            standard[own] = share * min(max(value, -LIMIT), LIMIT) if value == value else 0.0
        for direction in range(directions):
            total = 0.0
            for own in span(0, projected):
                total += projection[direction, own] * standard[own]
            encoded[at, 1 + direction] = total
        for later in range(projected, len(columns)):
            encoded[at, 1 + directions + later - projected] = standard[later]
    return encoded
