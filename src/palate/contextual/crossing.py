"""The inputs of the one head that arms with features share."""

import numpy as np

from palate.compute import Array

CROSSED, NAMED_ARMS = 16, 64


class Crossing:
    """Adds which arm it is, and products of the context's features with the arm's.

    Past a few features, each side is crossed through a fixed random projection.
    """

    def __init__(self, width: int, arm_columns: list[int], named: int) -> None:
        self._named, self._sides = named, []
        is_arm = np.isin(np.arange(width), arm_columns)
        for columns in (np.flatnonzero(is_arm), np.flatnonzero(~is_arm)):
            side = np.zeros((width, min(len(columns), CROSSED)))
            mixing = np.random.default_rng(0).standard_normal((len(columns), CROSSED))
            side[columns] = (
                np.eye(len(columns)) if len(columns) <= CROSSED else np.linalg.qr(mixing)[0]
            )
            self._sides.append(side)

    def __call__(self, inputs: Array, heads: Array) -> Array:
        of_arm, of_context = self._sides
        products = np.einsum("ra,rc->rac", inputs[:, 0, 1:] @ of_arm, inputs[:, 0, 1:] @ of_context)
        named = 0.5 * (heads[:, None] == np.arange(self._named))
        linear = np.hstack([named, 2 * products.reshape(len(heads), -1)])
        hidden = linear * (np.arange(linear.shape[1]) < self._named)
        return np.concatenate([inputs, np.stack([linear, hidden], axis=1)], axis=2)
