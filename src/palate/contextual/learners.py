"""The ways in which a neural recipe's belief moves."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from palate import gaussian
from palate.compute import Array
from palate.contextual import networks
from palate.contextual.curvature import FORMS
from palate.contextual.model import Batch
from palate.errors import InputError
from palate.serialising import to_state

_CURVATURE_ROWS = 1024


def _latest(batch: Batch, rows: int) -> Batch:
    inputs, heads, targets, weights = (column[-rows:] for column in batch[:4])
    return Batch(inputs, heads, targets, weights, batch.n_heads, batch.binary)


def _latest_of_each_head(batch: Batch, rows: int) -> Batch:
    """An arm that is no longer played must keep the rows that showed it to be poor."""
    later = np.zeros(len(batch.heads), int)  # rows of the same head
    for head in np.unique(batch.heads):
        own = batch.heads == head
        later[own] = np.arange(own.sum())[::-1]
    kept = np.sort(np.argsort(later, kind="stable")[:rows])
    inputs, heads, targets, weights = (column[kept] for column in batch[:4])
    return Batch(inputs, heads, targets, weights, batch.n_heads, batch.binary)


class Retrained:
    """Laplace: the mean is the trained network, and the covariance its Gauss–Newton inverse."""

    def __init__(self, recipe: Any, seed: int) -> None:
        self.recipe, self.seed = recipe, seed
        self.shape: tuple[int, int] | None = None
        self.theta: Any = None
        self.optimiser: Any = None
        self.form: Any = None  # over all weights; or else, for the last layer, `covariances`
        self.covariances: Any = None
        self.misfit, self.freedom, self.fits = 0.5, 2.0, 0

    @classmethod
    def size(cls, recipe: Any, width: int, n_heads: int) -> int:
        shapes, n_features = networks.layout(networks.trunk_of(recipe), width)
        shapes = [*shapes, (n_heads, n_features)]
        if recipe.curvature == "last-layer":
            return 8 * n_heads * n_features**2 + 4 * recipe.epochs * sum(map(math.prod, shapes))
        if hasattr(recipe, "dimensions"):
            return 16 * (recipe.epochs + recipe.dimensions) * sum(map(math.prod, shapes))
        return FORMS[recipe.curvature].size(shapes)

    @property
    def network(self) -> networks.Network:
        return networks.network(networks.trunk_of(self.recipe), *self.shape)  # type: ignore[misc]

    @property
    def noise(self) -> float:
        return self.recipe.noise or max(self.misfit / self.freedom, 0.01)

    def _track(self, surprise: float, variance: float) -> None:
        """Learn the noise from the share of each surprise that the model's own variance leaves."""
        share = self.noise / (self.noise + variance)
        self.misfit = 0.998 * self.misfit + (surprise * share) ** 2
        self.freedom = 0.998 * self.freedom + share

    def due(self, rewards: int, at_last_fit: int, forgot_some: bool) -> bool:
        period = self.recipe.period
        return rewards - at_last_fit >= (
            max(period, min(rewards, 20_000) // 100) if period > 1 else 1
        )

    def add_heads(self, n_heads: int) -> bool:
        return n_heads <= self.network.n_heads

    def _train(self, batch: Batch) -> Array:
        """Returns θ after each step."""
        width, n_heads = batch.inputs.shape[2], batch.n_heads
        if self.shape is None or width != self.shape[0] or n_heads > self.shape[1]:
            # Spare heads, so that arms added one by one do not each compile a network.
            spare = 0 if self.shape is None or n_heads <= self.shape[1] else n_heads // 2
            self.shape, self.optimiser, self.form, self.covariances = (
                (width, n_heads + spare),
                None,
                None,
                None,
            )
            self.theta = self.network.initial(self.seed)
        self.fits += 1
        rng = np.random.default_rng([self.seed, self.fits])
        path, optimiser = self.network.train(
            self.recipe, self.theta, self.optimiser, batch, self.noise, rng
        )
        if not np.isfinite(path[-1]).all():
            raise InputError(
                f"{self.recipe.name} diverged; lower learning_rate from {self.recipe.learning_rate:g}"
            )
        self.theta, self.optimiser = path[-1].copy(), optimiser
        return path

    def _by_head(self, batch: Batch) -> Iterator[tuple[int, Array, Array]]:
        """Each head's features and targets, divided by the noise's standard deviation."""
        scale = np.sqrt(batch.weights / self.noise)
        features, targets = (
            self.network.features(self.theta, batch.inputs) * scale[:, None],
            batch.targets * scale,
        )
        for head in range(self.network.n_heads):
            own = batch.heads == head
            yield head, features[own], targets[own]

    def _last_layer(self, batch: Batch) -> Array:
        """Sets the heads' covariances, and returns their exact means given the features."""
        _, grams, pulls = zip(
            *((h, x.T @ x, y @ x) for h, x, y in self._by_head(batch)), strict=True
        )
        self.covariances = np.linalg.inv(
            np.array(grams) + self.recipe.regularisation * np.eye(len(grams[0]))
        )
        return np.einsum("hij,hj->hi", self.covariances, pulls)

    def fit(self, batch: Batch) -> None:
        self._train(batch)
        if self.recipe.curvature == "last-layer":
            self._last_layer(batch)
        else:
            self.form = self._curvature(batch)

    def _curvature(self, batch: Batch) -> Any:
        stride = 1 + (len(batch.heads) - 1) // _CURVATURE_ROWS
        rows = np.arange(0, len(batch.heads), stride)
        scale = np.sqrt(stride * batch.weights / self.noise).astype(np.float32)
        blocks = (
            self.network.linearised(self.theta, batch.inputs[some], batch.heads[some])[1]
            * scale[some, None]
            for some in np.split(rows, range(256, len(rows), 256))
        )
        return FORMS[self.recipe.curvature].of(
            blocks, self.network.shapes, self.recipe.regularisation
        )

    def _head_means(self) -> Array:
        return self.network.heads(self.theta).astype(float)

    def _linearised(self, inputs: Array, heads: Array) -> tuple[Array, Array]:
        return self.network.linearised(self.theta, inputs, heads)

    def _move(self, move: Any) -> None:
        """A Laplace mean moves only in training."""

    def update(self, inputs: Array, head: int, target: float) -> None:
        if self.form is None:
            features, mean = self.network.features(self.theta, inputs)[0], self._head_means()[head]
            surprise, noise = target - mean @ features, self.noise
            self._track(surprise, features @ self.covariances[head] @ features)
            gaussian.kalman(mean, self.covariances[head], features, target, noise)
        else:
            (value,), gradients = self._linearised(inputs, np.array([head], np.int32))
            noise = self.noise
            self._track(target - value, self.form.variances(gradients)[0])
            self._move(self.form.absorb(gradients[0], target - value, noise))

    def moments(self, inputs: Array, heads: Array) -> Array:
        if self.form is not None:
            values, gradients = self._linearised(inputs, heads)
            return np.array([values, self.form.variances(gradients)])
        features = self.network.features(self.theta, inputs)
        covariances = self.covariances[heads] if len(inputs) == 1 else self.covariances[0]
        cross = (covariances @ features[:, :, None])[:, :, 0]
        return np.array(
            [
                (self._head_means()[heads] * features).sum(axis=1),
                (cross * features).sum(axis=1).clip(0),
            ]
        )

    def root(self, inputs: Array, heads: Array) -> Array | None:
        if self.form is not None:
            return self.form.root(self._linearised(inputs, heads)[1])
        if len(inputs) == 1:
            return None
        return FORMS["full"](self.covariances[0]).root(self.network.features(self.theta, inputs))

    def state(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "recipe"}
        return to_state({**fields, "form": self.form and vars(self.form)})

    @classmethod
    def restore(cls, recipe: Any, state: dict[str, Any]) -> Retrained:
        learner = cls(recipe, state["seed"])
        vars(learner).update(state, shape=state["shape"] and tuple(state["shape"]))
        if state.get("basis") is not None:
            vars(learner)["basis"] = jnp.asarray(state["basis"])
        if state["form"]:
            learner.form = FORMS[getattr(recipe, "covariance", recipe.curvature)](**state["form"])
        return learner


class Accumulating(Retrained):
    """NeuralUCB: each reward's gradient counts as it was when the reward came."""

    def _curvature(self, batch: Batch) -> Any:
        is_fading = batch.weights[0] < 1
        return super()._curvature(batch) if self.form is None or is_fading else self.form


class Regression(Retrained):
    """Neural-linear: the network gives features, and each head is Bayesian regression on them."""

    means: Array

    def fit(self, batch: Batch) -> None:
        self._train(batch)
        self.means = self._last_layer(batch)

    def _head_means(self) -> Array:
        return self.means


class Matching(Regression):
    """With a short memory, old evidence survives as a prior that is carried over to new features."""

    def fit(self, batch: Batch) -> None:
        is_fading, batch, before, shape = (
            batch.weights[0] < 1,
            _latest(batch, self.recipe.memory),
            self.theta,
            self.shape,
        )
        self._train(batch)
        if self.shape != shape or is_fading or len(batch.heads) < self.recipe.memory:
            self.means = self._last_layer(batch)
            return
        # new·T ≈ old on the remembered contexts, so each arm's means and variances there are kept.
        old, new = (self.network.features(theta, batch.inputs) for theta in (before, self.theta))
        ridge = 0.01 * np.eye(new.shape[1])
        transfer = np.linalg.solve(new.T @ new + ridge, new.T @ old + ridge)
        self.means = self.means @ transfer.T
        # What the new features add is still to be learned.
        unexplained = np.mean(
            (new - old @ np.linalg.solve(old.T @ old + ridge, old.T @ new)) ** 2, axis=0
        )
        fresh = np.diag(unexplained / (np.mean(new**2, axis=0) + 1e-9)) / self.recipe.regularisation
        self.covariances = transfer @ self.covariances @ transfer.T + fresh


class Kalman(Retrained):
    """An extended Kalman filter on all weights, or on a subspace through the trained ones."""

    basis: Any = None  # kept on the device, since it is large

    def due(self, rewards: int, at_last_fit: int, forgot_some: bool) -> bool:
        return at_last_fit < self.recipe.settle and rewards >= min(
            2 * at_last_fit, self.recipe.settle
        )

    def fit(self, batch: Batch) -> None:
        recipe, path = self.recipe, self._train(batch)
        shapes = self.network.shapes
        if hasattr(recipe, "dimensions"):
            size = min(recipe.dimensions, len(self.theta))
            directions = np.random.default_rng(self.seed).standard_normal(
                (size, len(self.theta)), np.float32
            )
            if recipe.basis == "svd":
                centred = path - path.mean(axis=0)
                leading = np.linalg.eigh(centred @ centred.T)[1][:, ::-1][
                    :, : min(size, len(path) - 1)
                ]
                directions[: leading.shape[1]] = leading.T @ centred
            # Lengthened, so that a few directions carry as much prior variance as all weights did.
            stretch = np.float32(
                math.sqrt(len(self.theta) / size) if recipe.basis == "random" else 1
            )
            directions *= stretch / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-20)
            self.basis, shapes = jnp.asarray(directions.T), [(size,)]
        self.form = FORMS[getattr(recipe, "covariance", recipe.curvature)].of(
            [], shapes, recipe.regularisation
        )
        latest = _latest(batch, _CURVATURE_ROWS)
        for row, weight in enumerate(latest.weights):
            (value,), (gradient,) = self._linearised(
                latest.inputs[row : row + 1], latest.heads[row : row + 1]
            )
            self._move(self.form.absorb(gradient, latest.targets[row] - value, self.noise / weight))

    def _linearised(self, inputs: Array, heads: Array) -> tuple[Array, Array]:
        return self.network.linearised(self.theta, inputs, heads, self.basis)

    def _move(self, move: Any) -> None:
        move = move.astype(np.float32)
        self.theta = self.theta + np.asarray(
            move if self.basis is None else _along(self.basis, move)
        )


_along = jax.jit(jnp.matmul)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _nuts(
    network: networks.Network, samples: int, key: Any, start: Any, data: Any, prior: Any
) -> Any:
    import blackjax

    x, heads, targets, precisions = data

    def log_density(theta: Any) -> Any:
        return (
            -(
                precisions @ (network.outputs(theta, x, heads) - targets) ** 2
                + prior * theta @ theta
            )
            / 2
        )

    adapting, sampling = jax.random.split(key)
    adaptation = blackjax.window_adaptation(blackjax.nuts, log_density, max_num_doublings=7)
    (state, tuned), _ = adaptation.run(adapting, start, 150)
    kernel = blackjax.nuts(log_density, **tuned)

    def step(state: Any, key: Any) -> Any:
        state, _ = kernel.step(key, state)
        return state, state.position

    return jax.lax.scan(step, state, jax.random.split(sampling, samples))[1]


@functools.partial(jax.jit, static_argnums=0)
def _outputs(network: networks.Network, samples: Any, x: Any, heads: Any) -> Any:
    return jax.vmap(network.outputs, (0, None, None))(
        samples, jnp.broadcast_to(x, (len(heads), x.shape[1])), heads
    )


class Sampler(Retrained):
    """Samples of all the weights. Between fits, an ensemble Kalman filter moves them."""

    samples: Array

    def due(self, rewards: int, at_last_fit: int, forgot_some: bool) -> bool:
        return rewards >= min(1.2 * at_last_fit, at_last_fit + self.recipe.memory) + 5

    def fit(self, batch: Batch) -> None:
        batch = _latest_of_each_head(batch, self.recipe.memory)
        self._train(batch)
        columns = (
            networks.plain(batch.inputs),
            batch.heads,
            batch.targets,
            batch.weights / self.noise,
        )
        rows = np.arange(self.recipe.memory)
        data = [column[rows % len(column)] for column in columns]
        data[3] = data[3] * (rows < len(batch.heads))
        key = jax.random.fold_in(jax.random.key(self.seed), self.fits)
        self.samples = np.array(
            _nuts(
                self.network, self.recipe.samples, key, self.theta, data, self.recipe.regularisation
            )
        )

    def _draws(self, inputs: Array, heads: Array) -> Array:
        return np.array(_outputs(self.network, self.samples, networks.plain(inputs), heads), float)

    def update(self, inputs: Array, head: int, target: float) -> None:
        draws, noise = self._draws(inputs, np.array([head], np.int32))[:, 0], self.noise
        surprise, spread, total = target - draws.mean(), draws - draws.mean(), draws.var() + noise
        self._track(surprise, draws.var())
        gain = spread @ self.samples / (len(draws) * total)
        # Whitaker and Hamill's square-root form, which needs no random perturbations.
        moves = surprise - spread / (1 + math.sqrt(noise / total))
        self.samples = self.samples + np.outer(moves, gain).astype(np.float32)

    def moments(self, inputs: Array, heads: Array) -> Array:
        draws = self._draws(inputs, heads)
        return np.array([draws.mean(axis=0), draws.var(axis=0)])

    def root(self, inputs: Array, heads: Array) -> Array:
        draws = self._draws(inputs, heads)
        return (draws - draws.mean(axis=0)).T
