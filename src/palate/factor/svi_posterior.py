"""Serving a trained SVI model: in closed form for PMF, and from posterior samples otherwise."""

import copy
import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from palate import gaussian
from palate.compute import Array
from palate.factor import search
from palate.factor.factors import Factors
from palate.factor.model import Evidence, FactorPosterior, Observations, Pool, Posterior, UserPriors
from palate.factor.output import Output
from palate.factor.svi import SVIPMF
from palate.factor.svi_trainer import Data, Params, initial, prior_variance, score, train
from palate.factor.whitening import Moments, to_factors
from palate.policies.scores import Scores
from palate.serialising import APART

_BLOCK = 64  # items a call, so that one compiled shape serves every request
_NEWTON_STEPS = 6
_FINETUNE_PACE = 0.2  # of the pretraining rates, which would shake a settled model apart


def fit(recipe: SVIPMF, evidence: Evidence) -> Posterior:
    centre, unit = evidence.standard
    data = Data(
        evidence.users, evidence.items, (evidence.targets - centre) / unit, evidence.weights
    )
    # The last user row is spare: it stands for a new user.
    start = initial(recipe, evidence.n_users + 1, evidence.n_items, evidence.seed)
    params, error = train(recipe, start, data, recipe.iterations, evidence.seed)
    noise = float(np.exp(params["log_noise"])) if recipe.is_variational else max(error, 0.01)
    output = evidence.output(unit**2 * noise)
    known = evidence.by_user.counts > 0
    users, items = params["users"], params["items"]
    prior = np.array(
        prior_variance(recipe, users, np.append(known, False).astype(np.float32)), float
    )
    means = users["mean"][:-1]
    own = np.exp(2 * users["log_sd"][:-1][known]).mean(axis=0) * recipe.is_variational
    centred = means[known] - means[known].mean(axis=0)
    population = (centred.T @ centred + np.diag(known.sum() * own + 5 * prior)) / (known.sum() + 5)
    if not recipe.hidden and recipe.feedback == "fast":
        loadings = np.column_stack(
            [np.ones(evidence.n_items), items["mean"][:, 1:], items["mean"][:, 0]]
        )
        item_variance = np.exp(2 * items["log_sd"]) @ np.append(1, population.diagonal()[1:])
        moments = Moments(
            means, loadings, item_variance, population, population, noise, evidence.standard
        )
        return to_factors(evidence, moments, output)
    sampled = Sampled.of(recipe, params, data, known, population, noise, evidence.standard, output)
    return sampled if recipe.feedback == "fast" else FineTuned(sampled, params, data, evidence.seed)


def restore(recipe: SVIPMF, state: dict[str, Any]) -> Posterior:
    if "vectors" in state:
        return Factors.restore(state)
    return (Sampled if recipe.feedback == "fast" else FineTuned).restore(state, recipe=recipe)


class Shared(NamedTuple):
    """What all users of a model share."""

    network: Params
    item_mean: Array
    item_sd: Array


@functools.partial(jax.jit, static_argnums=0)
def _linearised(recipe: SVIPMF, network: Params, users: Any, items: Any) -> Any:
    """Scores of pairs, and their gradients in the user's latents."""
    return jax.vmap(jax.value_and_grad(lambda user, item: score(recipe, network, user, item)))(
        users, items
    )


@functools.partial(jax.jit, static_argnums=0)
def _sampled(recipe: SVIPMF, network: Params, users: Any, mean: Any, sd: Any, normal: Any) -> Any:
    """(samples, items) of scores."""
    return score(recipe, network, users[:, None], mean + sd * normal[:, None])


def _blockwise(function: Any, *columns: Array, block: int = _BLOCK) -> list[Any]:
    size = len(columns[0])
    rows = np.minimum(np.arange(-(-max(size, 1) // block) * block), size - 1).reshape(-1, block)
    return [function(*(column[some] for column in columns)) for some in rows] if size else []


def _linearise(recipe: SVIPMF, shared: Shared, users: Array, items: Array) -> tuple[Array, Array]:
    users = np.broadcast_to(users.astype(np.float32), (len(items), users.shape[-1]))
    parts = _blockwise(
        lambda some, rows: _linearised(recipe, shared.network, some, shared.item_mean[rows]),
        users,
        items,
        block=_BLOCK if len(items) < 2048 else 4096,
    )
    values, slopes = (
        np.concatenate(part)[: len(items)].astype(float) for part in zip(*parts, strict=True)
    )
    return values, slopes


def _sample_scores(
    recipe: SVIPMF, shared: Shared, users: Array, normal: Array, items: Array
) -> Array:
    users, normal = users.astype(np.float32), normal.astype(np.float32)
    parts = _blockwise(
        lambda rows: _sampled(
            recipe, shared.network, users, shared.item_mean[rows], shared.item_sd[rows], normal
        ),
        items,
    )
    return np.concatenate([np.empty((len(users), 0)), *parts], axis=1)[:, : len(items)]


def _shared(recipe: SVIPMF, params: Params) -> Shared:
    items = params["items"]
    return Shared(
        params["network"],
        items["mean"],
        np.exp(items["log_sd"]) * np.float32(recipe.is_variational),
    )


@dataclass(eq=False)
class Sampled(FactorPosterior):
    """A user's latents are origin + basis·w. Their belief is found by Gauss–Newton on their observations."""

    recipe: SVIPMF = field(metadata=APART)
    shared: Shared
    origin: Array
    basis: Array
    user_weights: Array  # (users, latents): each fitted user's w
    information: Array  # the prior mean that makes that w the optimum
    known: Array
    item_variance: Array
    noise: float  # like `item_variance`, of standardised targets
    standard: tuple[float, float]
    output: Output

    def __post_init__(self) -> None:
        # Antithetic pairs, drawn once: a prediction uses no randomness, and its mean is steadier.
        half = np.random.default_rng(0).standard_normal(
            (2, -(-self.recipe.samples // 2), len(self.origin))
        )
        self.user_normal, self.item_normal = np.concatenate([half, -half], axis=1)

    @classmethod
    def of(
        cls,
        recipe: SVIPMF,
        params: Params,
        data: Data,
        known: Array,
        population: Array,
        noise: float,
        standard: tuple[float, float],
        output: Output,
    ) -> Sampled:
        shared, means = _shared(recipe, params), params["users"]["mean"][:-1]
        origin, root = means[known].mean(axis=0, dtype=float), np.linalg.cholesky(population)
        _, slopes = _linearise(recipe, shared, origin, data.items[:: 1 + len(data.items) // 4096])
        basis = root @ np.linalg.eigh(root.T @ slopes.T @ slopes @ root)[1][:, ::-1]
        user_weights = np.linalg.solve(basis, (means - origin).T).T * known[:, None]
        everything = np.arange(len(shared.item_mean))
        self = cls(
            recipe,
            shared,
            origin,
            basis,
            user_weights,
            user_weights.copy(),
            known,
            everything,
            noise,
            standard,
            output,
        )
        # Each item's variance: how far its own draws move the scores of a spread of users.
        users = origin + self.user_normal @ basis.T
        drawn, plain = (
            _sample_scores(recipe, shared, users, scale * self.item_normal, everything)
            for scale in (1, 0)
        )
        self.item_variance = ((drawn - plain) ** 2).mean(axis=0) + 1e-6
        for start in range(0, len(data.items), 1 << 16):
            owners, items, targets, weights = (column[start : start + (1 << 16)] for column in data)
            values, slopes = _linearise(recipe, shared, means[owners], items)
            pull = weights * (values - targets) / (noise + self.item_variance[items])
            np.add.at(self.information, owners, pull[:, None] * slopes @ basis)
        return self

    @property
    def n_items(self) -> int:
        return len(self.item_variance)

    def standardised(self, observations: Observations) -> Array:
        return (observations.targets - np.float32(self.standard[0])) / np.float32(self.standard[1])

    def belief(
        self, user: int, observations: Observations, retained: float, prior_mean: Array | None
    ) -> Array:
        identity = np.eye(len(self.origin))
        prior = weights = np.zeros(len(self.origin)) if prior_mean is None else prior_mean
        if self.knows(user):
            prior, weights = retained * self.information[user], self.user_weights[user]
        if not len(observations.items):
            return gaussian.from_precision(identity, prior)
        # In a fixed order, so that rounding does not depend on when observations came.
        observations = observations.select(np.argsort(observations.items))
        precisions = observations.weights / (self.noise + self.item_variance[observations.items])
        for step in range(_NEWTON_STEPS):
            values, slopes = _linearise(
                self.recipe, self.shared, self.origin + self.basis @ weights, observations.items
            )
            slopes = slopes @ self.basis
            weighted = slopes.T * precisions
            pull = weighted @ (self.standardised(observations) - values + slopes @ weights)
            belief = gaussian.from_precision(identity + weighted @ slopes, prior + pull)
            move = gaussian.mean(belief) - weights
            if np.abs(move).max() < 1e-3:
                break
            # Later steps are damped, since Gauss–Newton can swing about a bend.
            weights = weights + move * (1 if step < 2 else 0.5)
        return belief

    def scores(self, belief: Array, pool: Pool) -> Scores:
        return SampledScores(self, self.shared, belief, pool.items())

    def gaussian(self, belief: Array) -> Array:
        return belief

    def knows(self, user: int) -> bool:
        return 0 <= user < len(self.known) and bool(self.known[user])

    def forget(self, user: int) -> None:
        if self.knows(user):
            self.known[user], self.user_weights[user], self.information[user] = False, 0, 0

    def user_priors(self) -> UserPriors:
        return UserPriors(self.known, np.hstack([self.user_weights, self.information]))

    def with_user_priors(self, priors: UserPriors) -> Sampled:
        other, shape = copy.copy(self), (len(priors.known), priors.rows.shape[1])
        other.known, rows = priors.known, np.broadcast_to(priors.rows, shape).astype(float)
        other.user_weights, other.information = np.hsplit(rows, 2)
        return other

    def loadings(self) -> Array:
        values, slopes = _linearise(self.recipe, self.shared, self.origin, np.arange(self.n_items))
        centre, unit = self.standard
        return np.column_stack([centre + unit * values, unit * slopes @ self.basis])


class SampledScores(Scores):
    """Empirical mean and variance over posterior samples of the user and the items."""

    def __init__(self, model: Sampled, shared: Shared, belief: Array, items: Array) -> None:
        self.model, self.shared, self.belief, self.items = model, shared, belief, items
        self.bounded = model.output.is_chance
        weights = gaussian.mean(belief) + model.user_normal @ gaussian.covariance_root(belief).T
        samples = self._scores(weights, model.item_normal)
        self.mean, total = samples.mean(axis=0), samples.var(axis=0)
        self.item_var = np.minimum(model.standard[1] ** 2 * model.item_variance[items], total)
        self.user_var = total - self.item_var

    def _scores(self, weights: Array, item_normal: Array) -> Array:
        model = self.model
        found = _sample_scores(
            model.recipe,
            self.shared,
            model.origin + weights @ model.basis.T,
            item_normal,
            self.items,
        )
        return model.standard[0] + model.standard[1] * found

    def draw(self, rng: np.random.Generator) -> Array:
        weights, salt = gaussian.sample(self.belief, rng)[None], int(rng.integers(1, 2**62))
        own = np.sqrt(self.item_var) * search.wobbles(salt, self.items)
        return self._scores(weights, np.zeros_like(weights))[0] + own


@dataclass(eq=False)
class FineTuned(FactorPosterior):
    """The paper's feedback. A belief is a retrained copy of the model, and the user's row in it."""

    sampled: Sampled
    params: Params
    data: Data
    seed: int

    def __post_init__(self) -> None:
        self.output = self.sampled.output

    def knows(self, user: int) -> bool:
        return self.sampled.knows(user)

    def loadings(self) -> Array:
        return self.sampled.loadings()

    def belief(
        self, user: int, observations: Observations, retained: float, prior_mean: Array | None
    ) -> tuple[Array, Shared]:
        model, params, recipe = self.sampled, self.params, self.sampled.recipe
        row = user if self.knows(user) else len(model.known)
        order, theirs = np.argsort(observations.items), self.data.users == row
        own = Data(
            np.full(len(order), row, np.int32),
            observations.items[order],
            model.standardised(observations)[order],
            observations.weights[order],
        )
        before = np.flatnonzero(theirs)[np.argsort(self.data.items[theirs])]
        if len(before) != len(order) or not all(
            np.allclose(a[before], b, atol=1e-5) for a, b in zip(self.data, own, strict=True)
        ):
            copies = recipe.finetune_copies
            pairs = zip(self.data, own._replace(weights=own.weights / copies), strict=True)
            data = Data(*(np.concatenate([old[~theirs], *[new] * copies]) for old, new in pairs))
            params, _ = train(
                recipe, params, data, recipe.finetune_iterations, self.seed, _FINETUNE_PACE
            )
        if not len(order):
            return model.belief(-1, observations, retained, prior_mean), model.shared
        mean = np.linalg.solve(model.basis, params["users"]["mean"][row] - model.origin)
        scaled = model.basis * np.exp(-params["users"]["log_sd"][row])[:, None]
        precision = scaled.T @ scaled
        return gaussian.from_precision(precision, precision @ mean), _shared(recipe, params)

    def scores(self, belief: tuple[Array, Shared], pool: Pool) -> Scores:
        return SampledScores(self.sampled, belief[1], belief[0], pool.items())

    def gaussian(self, belief: tuple[Array, Shared]) -> Array:
        return belief[0]

    def forget(self, user: int) -> None:
        if self.knows(user):
            self.sampled.forget(user)
            self.data = Data(*(column[self.data.users != user] for column in self.data))
            users = jax.tree.map(
                lambda table: np.array(jnp.asarray(table).at[user].set(table[-1])),
                self.params["users"],
            )
            self.params = {**self.params, "users": users}
