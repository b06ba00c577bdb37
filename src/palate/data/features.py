"""Attributes as a matrix of features, and regression on them."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from palate.compute import Array
from palate.data.attributes import Attributes
from palate.data.names import is_title

_MAX_CELLS = 40_000_000
_MAX_FEATURES = 512
_FEWEST_ROWS = 5000
_RAREST = 1e-3  # share of rows, below which an attribute is no feature


class Encoder(NamedTuple):
    """Numbers are standardised and common labels flagged. Blanks and other labels encode as 0."""

    parts: list[dict[str, Any]]

    @classmethod
    def fit(cls, attributes: Attributes, rows: Array) -> Encoder:
        parts: list[dict[str, Any]] = []
        sample = rows[:: 1 + len(rows) // 100_000]
        common = [
            (name, column.labels, values)
            for name, column in attributes.columns.items()
            if len(values := column.entries(sample)[1]) >= _RAREST * len(sample)
        ]
        room = int(np.clip(_MAX_CELLS / max(len(rows), 1) / max(len(common), 1), 8, _MAX_FEATURES))
        for name, labels, values in common:
            if labels is not None:
                counts = np.bincount(values, minlength=1)
                codes = np.argsort(-counts, kind="stable")[:room]
                codes = codes[(counts[codes] >= 3) & (counts[codes] < len(sample))]
                if len(codes) and not is_title(name):
                    parts.append({"name": name, "codes": np.sort(codes)})
            elif (
                len(values := values[~np.isnan(values).any(axis=1)]) > 1
                and values.std(axis=0).any()
            ):
                centre = values.mean(axis=0)
                parts.append(
                    {
                        "name": name,
                        "centre": centre,
                        "scale": 1 / _widest_spread(values[:5000] - centre),
                    }
                )
        return cls(parts)

    def encode(self, attributes: Attributes, rows: Array) -> Array:
        blocks = [np.empty((len(rows), 0), np.float32)]
        for part in self.parts:
            places, values = attributes.columns[part["name"]].entries(rows)
            blocks.append(block := np.zeros((len(rows), _width(part)), np.float32))
            if "codes" in part:
                known = np.isin(values, part["codes"])
                block[places[known], np.searchsorted(part["codes"], values[known])] = 1
            else:
                centred = np.nan_to_num(values - part["centre"])
                # Until its next refit, a file of format 1 keeps a vector's main directions alone.
                scaled = (
                    centred * part["scale"] if "scale" in part else centred @ part["projection"]
                )
                block[places] = scaled.clip(-4, 4) / 2
        return np.hstack(blocks)


def _width(part: dict[str, Any]) -> int:
    return int(
        next(part[name] for name in ("codes", "projection", "centre") if name in part).shape[-1]
    )


def _widest_spread(centred: Array) -> float:
    """The standard deviation along the main direction, so that a vector's length does not decide its weight."""
    centred = centred.astype(float)
    direction = centred[np.abs(centred).sum(axis=1).argmax()]
    for _ in range(10):
        direction = centred.T @ (centred @ (direction / (np.linalg.norm(direction) + 1e-300)))
    return max(float(np.sqrt(np.linalg.norm(direction) / len(centred))), 1e-30)


def _directions(features: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of featuresᵀ·features, by way of the rows if those are fewer."""
    if len(features) >= features.shape[1]:
        return np.linalg.eigh(features.T @ features)
    energy, rotation = np.linalg.eigh(features @ features.T)
    kept = energy > 1e-9
    return energy[kept], features.T @ (rotation[:, kept] / np.sqrt(energy[kept]))


class Regression(NamedTuple):
    """From attributes to the mean of some vector, by ridge regression that picks its own penalty."""

    parts: list[dict[str, Any]]
    centre: Array
    slopes: Array
    mean: Array
    covariance: Array  # of what the attributes leave unexplained

    @classmethod
    def fit(cls, attributes: Attributes, rows: Array, targets: Array) -> Regression:
        encoder = Encoder.fit(attributes, rows)
        most = max(_MAX_CELLS // (1 + sum(map(_width, encoder.parts))), _FEWEST_ROWS)
        rows, targets = (some[:: 1 + (len(rows) - 1) // most] for some in (rows, targets))
        features = encoder.encode(attributes, rows).astype(float)
        centre, mean = features.mean(axis=0), targets.mean(axis=0, dtype=float)
        features, targets = features - centre, targets - mean
        energy, rotation = _directions(features)
        pulls, total = rotation.T @ (features.T @ targets), (targets**2).sum(axis=0)

        def error(penalty: float) -> Array:
            """Generalised cross-validation, for each target."""
            explained = ((energy + 2 * penalty) / (energy + penalty) ** 2) @ pulls**2
            return (total - explained) / (1 - (energy / (energy + penalty)).sum() / len(rows)) ** 2

        penalties = np.logspace(0, 6, 13)
        chosen = penalties[np.argmin([error(penalty) for penalty in penalties], axis=0)]
        slopes = rotation @ (pulls / (energy[:, None] + chosen))
        residual = targets - features @ slopes
        return cls(encoder.parts, centre, slopes, mean, residual.T @ residual / len(rows))

    def within(self, attributes: Attributes) -> Regression:
        """Without the attributes that no row has any more."""
        kept = [part["name"] in attributes.columns for part in self.parts]
        features = np.repeat(np.array(kept, bool), list(map(_width, self.parts)))
        parts = list(itertools.compress(self.parts, kept))
        return self._replace(
            parts=parts, centre=self.centre[features], slopes=self.slopes[features]
        )

    def predict(self, attributes: Attributes, rows: Array) -> Array:
        means = np.tile(self.mean, (len(rows), 1))
        for start in range(0, len(rows) if self.parts else 0, 4096):
            block = slice(start, start + 4096)
            features, first = Encoder(self.parts).encode(attributes, rows[block]), 0
            for part in self.parts:
                own = slice(first, first := first + _width(part))
                # With no known label an item is ordinary, not one that lacks every label.
                known = features[:, own].any(axis=1, keepdims=True)
                means[block] += known * (features[:, own] - self.centre[own]) @ self.slopes[own]
        return means
