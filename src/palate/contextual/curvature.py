"""Forms of covariance over a model's weights. Each is built from gradients and then narrowed."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.linalg

from palate import gaussian
from palate.compute import Array, kernel


@kernel
def _variances(covariance: Array, gradients: Array) -> Array:
    """Without BLAS, whose threads would then spin on the cores that JAX needs next."""
    cross, found = np.empty(len(covariance)), np.empty(len(gradients))
    for row in range(len(gradients)):
        found[row] = gaussian.project(covariance, gradients[row], cross)
    return found


class Full:
    def __init__(self, covariance: Array) -> None:
        self.covariance = covariance

    @staticmethod
    def size(shapes: list[tuple[int, ...]]) -> int:
        return 3 * 8 * sum(map(math.prod, shapes)) ** 2

    @classmethod
    def of(cls, blocks: Iterable[Array], shapes: list[tuple[int, ...]], prior: float) -> Full:
        """The inverse of prior·I + Σ g gᵀ, over the rows g of the blocks."""
        precision = prior * np.eye(sum(map(math.prod, shapes)))
        for block in blocks:
            precision += block.T.astype(float) @ block
        return cls(
            np.ascontiguousarray(
                scipy.linalg.cho_solve(scipy.linalg.cho_factor(precision), np.eye(len(precision)))
            )
        )

    def variances(self, gradients: Array) -> Array:
        if len(self.covariance) <= 512:
            return _variances(self.covariance, gradients.astype(float))
        return ((gradients @ self.covariance) * gradients).sum(axis=1).clip(0)

    def root(self, gradients: Array) -> Array:
        spread, turn = np.linalg.eigh(gradients @ self.covariance @ gradients.T)
        return turn * np.sqrt(spread.clip(0))

    def absorb(self, gradient: Array, surprise: float, noise: float) -> Array:
        """Condition on one reward. Returns how far that moves the mean."""
        move = np.zeros(len(gradient))
        gaussian.kalman(move, self.covariance, gradient.astype(float), surprise, noise)
        return move


class Diagonal:
    def __init__(self, precision: Array) -> None:
        self.precision = precision

    @staticmethod
    def size(shapes: list[tuple[int, ...]]) -> int:
        return 8 * 256 * sum(map(math.prod, shapes))  # a block of gradients

    @classmethod
    def of(cls, blocks: Iterable[Array], shapes: list[tuple[int, ...]], prior: float) -> Diagonal:
        start = np.full(sum(map(math.prod, shapes)), float(prior))
        return cls(sum((np.einsum("ij,ij->j", block, block) for block in blocks), start))

    def root(self, gradients: Array) -> Array:
        return gradients * (self.precision**-0.5).astype(np.float32)

    def variances(self, gradients: Array) -> Array:
        return gradients**2 @ (1 / self.precision)

    def absorb(self, gradient: Array, surprise: float, noise: float) -> Array:
        cross = gradient / self.precision
        self.precision += gradient**2 / noise
        return cross * surprise / (noise + cross @ gradient)


class Kronecker:
    """For each layer's gradient matrices G, Σ vec(G) vec(G)ᵀ ≈ (Σ G Gᵀ) ⊗ (Σ GᵀG) / Σ ‖G‖²."""

    def __init__(self, layers: list[list[Array]]) -> None:
        self.layers = layers  # each the two factors' eigenvectors, and the precision in their basis

    @staticmethod
    def size(shapes: list[tuple[int, ...]]) -> int:
        return Diagonal.size(shapes) + sum(
            24 * (math.prod(s[:-1]) ** 2 + math.prod(s[-1:]) ** 2) for s in shapes
        )

    @staticmethod
    def _matrices(gradients: Array, shapes: list[Any]) -> list[Array]:
        parts = np.split(gradients, np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=1)
        return [
            part.reshape(len(part), -1, math.prod(shape[-1:]))
            for part, shape in zip(parts, shapes, strict=True)
        ]

    @classmethod
    def of(cls, blocks: Iterable[Array], shapes: list[tuple[int, ...]], prior: float) -> Kronecker:
        sums = [
            [np.zeros((math.prod(side),) * 2) for side in (shape[:-1], shape[-1:])]
            for shape in shapes
        ]
        for block in blocks:
            for (left, right), matrices in zip(sums, cls._matrices(block, shapes), strict=True):
                left += np.tensordot(matrices, matrices, ((0, 2), (0, 2)))
                right += np.tensordot(matrices, matrices, ((0, 1), (0, 1)))
        layers = []
        for left, right in sums:
            (a, left_turn), (b, right_turn) = np.linalg.eigh(left), np.linalg.eigh(right)
            layers.append(
                [
                    left_turn,
                    right_turn,
                    prior + np.outer(a.clip(0), b.clip(0)) / (left.trace() + 1e-30),
                ]
            )
        return cls(layers)

    def _turned(self, gradients: Array) -> list[Array]:
        matrices = self._matrices(gradients, [layer[2].shape for layer in self.layers])
        return [
            left.T @ each @ right
            for (left, right, _), each in zip(self.layers, matrices, strict=True)
        ]

    def root(self, gradients: Array) -> Array:
        pairs = zip(self._turned(gradients), self.layers, strict=True)
        return np.hstack(
            [(turned / np.sqrt(layer[2])).reshape(len(gradients), -1) for turned, layer in pairs]
        )

    def variances(self, gradients: Array) -> Array:
        return (self.root(gradients) ** 2).sum(axis=1)

    def absorb(self, gradient: Array, surprise: float, noise: float) -> None:
        for turned, layer in zip(self._turned(gradient[None]), self.layers, strict=True):
            layer[2] = layer[2] + turned[0] ** 2 / noise


FORMS: dict[str, Any] = {"full": Full, "diagonal": Diagonal, "kronecker": Kronecker}
