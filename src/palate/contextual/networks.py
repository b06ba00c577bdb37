"""A Flax network with a linear head for each arm, as functions of one flat vector.

Every compiled function sees a few fixed shapes, so nothing recompiles as history grows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from palate.compute import Array
from palate.contextual.model import Batch
from palate.contextual.recipes import Neural
from palate.errors import InputError

_CHUNK = 10  # gradient steps a call
_BLOCK = 256  # rows a call


class MLP(nn.Module):
    """Each layer is scaled by its width, so that one N(0, 1) prior suits every weight."""

    hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Any) -> Any:
        for width in self.hidden:
            x = nn.relu(nn.Dense(width, kernel_init=nn.initializers.normal(1.0))(x)) * math.sqrt(
                2 / width
            )
        return x


class Own:
    """A user's module, compared by identity, since one that holds a list has no hash."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)

    def __hash__(self) -> int:
        return id(self.module)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Own) and other.module is self.module


def trunk_of(recipe: Neural) -> Any:
    return MLP(recipe.hidden) if recipe.network is None else Own(recipe.network)


@functools.lru_cache(64)
def layout(trunk: Any, width: int) -> tuple[list[tuple[int, ...]], int]:
    """The shapes of the trunk's weights, and the length of a head, with nothing allocated."""
    features, params = jax.eval_shape(
        trunk.init_with_output, jax.random.key(0), jnp.zeros(width - 1)
    )
    if features.ndim != 1:
        raise InputError(
            f"the network must turn a context into a vector, not shape {features.shape}"
        )
    return [leaf.shape for leaf in jax.tree.leaves(params)], features.shape[0] + 1


class Network:
    """θ is the trunk's weights, and then the heads'."""

    def __init__(self, trunk: Any, width: int, n_heads: int) -> None:
        self.trunk, self.width, self.n_heads = trunk, width, n_heads
        shapes, self.n_features = layout(trunk, width)
        self.shapes = [*shapes, (n_heads, self.n_features)]
        self._unravel = ravel_pytree(trunk.init(jax.random.key(0), jnp.zeros(width - 1)))[1]
        self._features = jax.jit(jax.vmap(self._features_of, (None, 0)))
        self.outputs = jax.vmap(self._output, (None, 0, 0))
        self._linearised = jax.jit(jax.vmap(jax.value_and_grad(self._output), (None, 0, 0)))
        self._projected = jax.jit(self._projection)
        self._descend = jax.jit(self._descent, static_argnums=0)

    def initial(self, seed: int) -> Array:
        trunk = ravel_pytree(self.trunk.init(jax.random.key(seed), jnp.zeros(self.width - 1)))[0]
        heads = 0.1 * np.random.default_rng(seed).standard_normal(self.n_heads * self.n_features)
        return np.concatenate([trunk, heads]).astype(np.float32)

    def heads(self, theta: Any) -> Any:
        return theta[-self.n_heads * self.n_features :].reshape(self.n_heads, -1)

    def _features_of(self, theta: Any, x: Any) -> Any:
        trunk = self._unravel(theta[: -self.n_heads * self.n_features])
        return jnp.append(1.0, self.trunk.apply(trunk, x))

    def _output(self, theta: Any, x: Any, head: Any) -> Any:
        return self._features_of(theta, x) @ self.heads(theta)[head]

    def _padded(self, function: Callable[..., Any], theta: Array, *columns: Array) -> list[Any]:
        size = len(columns[0])
        block = min(next((b for b in (1, self.n_heads, 32) if size <= b), _BLOCK), _BLOCK)
        if size == block:
            return [function(theta, *columns)]
        rows = np.minimum(np.arange(-(-size // block) * block), size - 1).reshape(-1, block)
        return [function(theta, *(column[some] for column in columns)) for some in rows]

    def features(self, theta: Array, inputs: Array) -> Array:
        parts = self._padded(self._features, theta, plain(inputs))
        return np.concatenate(parts, dtype=float)[: len(inputs)]

    def _projection(self, basis: Any, theta: Any, x: Any, heads: Any) -> Any:
        values, gradients = self._linearised(theta, x, heads)
        return values, gradients @ basis

    def linearised(
        self, theta: Array, inputs: Array, heads: Array, basis: Any = None
    ) -> tuple[Array, Array]:
        """Each head's output and its gradient in θ, or along the columns of `basis`."""
        rows = np.broadcast_to(plain(inputs), (len(heads), self.width - 1))
        function = self._linearised if basis is None else functools.partial(self._projected, basis)
        parts = self._padded(function, theta, rows, heads)
        values, gradients = (
            np.concatenate(part)[: len(heads)] for part in zip(*parts, strict=True)
        )
        return values.astype(float), gradients

    def _descent(
        self, rule: tuple[str, float], theta: Any, state: Any, batches: Any, decay: Any
    ) -> Any:
        def loss(theta: Any, x: Any, heads: Any, targets: Any) -> Any:
            return (
                jnp.mean((self.outputs(theta, x, heads) - targets) ** 2) + decay * theta @ theta
            ) / 2

        def step(carry: Any, batch: Any) -> Any:
            updates, state = optimiser(*rule).update(jax.grad(loss)(carry[0], *batch), carry[1])
            return (carry[0] + updates, state), carry[0] + updates

        structure = jax.tree.structure(optimiser(*rule).init(theta))
        (_, state), path = jax.lax.scan(
            step, (theta, jax.tree.unflatten(structure, state)), batches
        )
        return path, jax.tree.leaves(state)

    def train(
        self,
        recipe: Neural,
        theta: Array,
        state: Any,
        batch: Batch,
        noise: float,
        rng: np.random.Generator,
    ) -> tuple[Array, Any]:
        """Descend towards the posterior's mode. Returns θ after each step, and the optimiser's state."""
        rule = recipe.optimiser, recipe.learning_rate
        state = jax.tree.leaves(optimiser(*rule).init(theta)) if state is None else state
        chunk, total = math.gcd(recipe.epochs, _CHUNK), batch.weights.cumsum()
        decay, paths = np.float32(recipe.regularisation * noise / total[-1]), []
        for _ in range(recipe.epochs // chunk):
            rows = total.searchsorted(total[-1] * rng.random((chunk, recipe.batch)))
            some = (
                batch.inputs[rows, 0, 1:].astype(np.float32),
                batch.heads[rows],
                batch.targets[rows].astype(np.float32),
            )
            path, state = self._descend(rule, theta, state, some, decay)
            paths.append(np.asarray(path))
            theta = paths[-1][-1]
        return np.concatenate(paths), state


def optimiser(name: str, rate: float) -> Any:
    descent = (optax.adam if name == "adam" else optax.sgd)(rate)
    return optax.chain(optax.clip_by_global_norm(10.0), descent)


def plain(inputs: Array) -> Array:
    return inputs[:, 0, 1:].astype(np.float32)


network = functools.lru_cache(64)(Network)
