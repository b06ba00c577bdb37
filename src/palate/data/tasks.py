"""Contextual bandit tasks: a context for each step, and what every arm would earn there."""

import gzip
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse
import scipy.sparse.linalg

from palate.compute import Array
from palate.data.log import Log
from palate.data.reading import cells
from palate.data.reading.files import read_table
from palate.errors import InputError, choose, whole

_MAX_LABELS, _MAX_CATEGORIES = 1000, 100


class Task(NamedTuple):
    name: str
    contexts: Array  # (steps, features)
    rewards: Array  # (steps, arms)
    expected: Array | None = None  # the rewards' means, where they are noisy
    ordered: bool = False  # whether the steps must keep their order

    def shuffled(self, seed: int, steps: int | None = None) -> Task:
        rows = (
            np.arange(len(self.rewards))
            if self.ordered
            else np.random.default_rng(seed).permutation(len(self.rewards))
        )
        return self.part(rows[:steps])._replace(ordered=True)

    def part(self, rows: Array | slice) -> Task:
        expected = None if self.expected is None else self.expected[rows]
        return self._replace(
            contexts=self.contexts[rows], rewards=self.rewards[rows], expected=expected
        )


def movielens(
    log: Log, movies: int | None = 20, rank: int = 20, reward: str = "reconstructed"
) -> Task:
    """Users of the first `movies` movies as contexts U√S, with a movie for each arm.

    A reconstructed reward is exactly linear in the context; a raw one is the rating, or 0.
    """
    choose(dict.fromkeys(("reconstructed", "raw")), reward, "reward")
    first = sorted(range(len(log.item_ids)), key=log.item_ids.ids.__getitem__)[:movies]
    matrix = scipy.sparse.csr_array((log.ratings, (log.user_rows, log.item_rows)))[:, first]
    matrix = matrix[np.diff(matrix.indptr) > 0]
    if matrix.shape[0] * matrix.shape[1] > 300_000_000:
        raise InputError(
            f"{matrix.shape[0]:,} users × {matrix.shape[1]:,} movies is too many rewards; take fewer movies"
        )
    if whole(rank, "rank") < min(matrix.shape):
        left, singular, right = scipy.sparse.linalg.svds(matrix, rank, random_state=0)
    else:
        left, singular, right = np.linalg.svd(matrix.toarray(), full_matrices=False)
    rewards = matrix.toarray() if reward == "raw" else (left * singular) @ right
    # Rounding would otherwise make every reward a value of its own.
    return Task("MovieLens", left * np.sqrt(singular), rewards.round(9) + 0.0)


def classification(name: str, features: Array, labels: Array) -> Task:
    """An arm for each label, and a reward of 1 for the right one."""
    classes, codes = np.unique(labels, return_inverse=True)
    if not 2 <= len(classes) <= _MAX_LABELS:
        raise InputError(
            f"{name}: the label must have 2 to {_MAX_LABELS} values, and it has {len(classes)}"
        )
    return Task(name, features, codes[:, None] == np.arange(len(classes)))


def labelled(source: Any, label: str | int | None = None) -> Task:
    """A table with standardised numbers and one-hot categories. The label is last by default."""
    table = read_table(
        source, lambda cell: isinstance(label, str) and not label.isdecimal() and cell == label
    )
    target = table.frame.columns[-1] if label is None else table.named(label, "label")
    table = table.where(table.frame[target].is_not_null())
    blocks = []
    for column in table.frame.drop(target):
        if column.name.startswith("Unnamed"):
            continue
        column = cells.blanked(column, is_numeric=True)
        numbers = cells.try_numbers(column, table.point)
        if numbers.null_count() == column.null_count() < len(column) or column.dtype.is_float():
            table.refuse(numbers.is_infinite(), column, "is not a finite number")
            values = numbers.fill_null(numbers.mean() or 0).to_numpy()
            blocks.append(((values - values.mean()) / (values.std() or 1))[:, None])
        else:
            counts = (
                column.drop_nulls()
                .alias("value")
                .value_counts()
                .sort("count", "value", descending=True)
            )
            common = counts.filter(pl.col("count") > 1)["value"][:_MAX_CATEGORIES]
            blocks += [column.eq_missing(value).to_numpy()[:, None] for value in common]
    if not blocks or table.frame.height < 2:
        table.fail("needs rows, and columns of features beside the label")
    return classification(
        table.source, np.hstack(blocks, dtype=float), table.frame[target].cast(pl.String).to_numpy()
    )


def mnist(folder: Path) -> Task:
    """From the test set's two IDX files."""
    images, labels = (
        np.frombuffer(
            gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes()),
            np.uint8,
            offset=offset,
        )
        for name, offset in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return classification("MNIST", images.reshape(len(labels), -1) / np.float32(255), labels)


def noisy_clicks(steps: int = 20_000, arms: int = 8, features: int = 10, seed: int = 0) -> Task:
    """Logistic click rates that are 3 to 20% for an average visitor."""
    rng = np.random.default_rng([seed, 1])
    contexts, rates = rng.normal(size=(steps, features)), rng.uniform(0.03, 0.2, arms)
    odds = (
        rates
        / (1 - rates)
        * np.exp(contexts @ rng.normal(0, 0.6 / features**0.5, (features, arms)))
    )
    chances = odds / (1 + odds)
    return Task("noisy clicks", contexts, rng.random(chances.shape) < chances, chances)


def nonlinear(steps: int = 5000, seed: int = 0) -> Task:
    """Rewards in which no feature has a linear effect worth having."""
    rng = np.random.default_rng([seed, 2])
    x = rng.normal(size=(steps, 6))
    parity = np.sign(x[:, 0] * x[:, 1])
    means = np.column_stack([parity, -parity, np.cos(2 * x[:, 2]), (x[:, 3] ** 2 - 1) / 2])
    return Task("nonlinear", x, rng.normal(means, 0.3), means)


def drifting(
    steps: int = 6000, arms: int = 4, features: int = 5, changes: int = 2, seed: int = 0
) -> Task:
    """Linear rewards whose weights are drawn afresh now and then."""
    rng = np.random.default_rng([seed, 3])
    contexts = rng.normal(size=(steps, features))
    weights = rng.normal(0, features**-0.5, (changes + 1, features, arms))
    means = np.einsum("tf,tfa->ta", contexts, weights[np.arange(steps) * (changes + 1) // steps])
    return Task("drifting", contexts, rng.normal(means, 0.3), means, ordered=True)
