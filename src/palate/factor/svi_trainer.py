"""One trainer for the ELBO of every SVI model, by reparameterised minibatch gradients."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from palate.compute import steps
from palate.errors import InputError
from palate.factor.svi import SVIPMF

type Params = dict[str, Any]
_CHUNK = 50  # iterations between checks for divergence


class Data(NamedTuple):
    users: Any
    items: Any
    targets: Any  # standardised
    weights: Any


class Rating(nn.Module):
    """A score from a user's and an item's latents, whose leading axes broadcast."""

    rank: int
    hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, user: Any, item: Any) -> Any:
        if not self.hidden:
            return user[..., 0] + item[..., 0] + (user[..., 1:] * item[..., 1:]).sum(axis=-1)
        # The first layer in three parts, so that a user met by many items is multiplied once.
        own, shared = slice(self.rank), slice(self.rank, None)
        parts = user[..., own], item[..., own], user[..., shared] * item[..., shared]
        layer = sum(nn.Dense(self.hidden[0])(part) for part in parts)
        for width in (*self.hidden[1:], 1):
            layer = nn.Dense(width)(nn.tanh(layer))
        return layer[..., 0]  # type: ignore[index]


def score(recipe: SVIPMF, network: Params, user: Any, item: Any) -> Any:
    return Rating(recipe.rank, recipe.hidden).apply({"params": network}, user, item)


def initial(recipe: SVIPMF, n_users: int, n_items: int, seed: int) -> Params:
    size = recipe.rank + (recipe.product_rank if recipe.hidden else 1)
    rng = np.random.default_rng(seed)

    def side(rows: int) -> Params:
        return {
            "mean": 0.1 * rng.standard_normal((rows, size), np.float32),
            "log_sd": np.full((rows, size), np.log(0.1), np.float32),
        }

    blank = jnp.zeros(size)
    network = Rating(recipe.rank, recipe.hidden).init(jax.random.key(seed), blank, blank)
    return {
        "users": side(n_users),
        "items": side(n_items),
        "network": network.get("params", {}),
        "log_noise": np.zeros((), np.float32),
    }


def prior_variance(recipe: SVIPMF, side: Params, seen: Any) -> Any:
    """For each latent: the value that maximises the ELBO, or a fixed one for point estimates."""
    if not recipe.is_variational:
        return jnp.full(side["mean"].shape[1], 0.1)
    second = side["mean"] ** 2 + jnp.exp(2 * side["log_sd"])
    # A few imaginary rows keep a latent from collapsing before it has found a use.
    imagined = 0.5 if recipe.hidden else 5.0
    return jax.lax.stop_gradient((seen @ second + imagined) / (seen.sum() + 5))


def divergence(side: Params, variance: Any) -> Any:
    """KL(q ‖ prior), summed over rows and latents."""
    ratio = jnp.exp(2 * side["log_sd"]) / variance
    return (ratio + side["mean"] ** 2 / variance - 1 - jnp.log(ratio)).sum() / 2


def _loss(params: Params, recipe: SVIPMF, batch: Data, seen: Any, total: Any, key: Any) -> Any:
    """Minus the ELBO for each row, and the batch's squared error."""
    latents, penalty = [], 0.0
    for name, rows, mask, own in zip(
        ("users", "items"), batch[:2], seen, jax.random.split(key), strict=True
    ):
        side = params[name]
        penalty += divergence(side, prior_variance(recipe, side, mask))
        table = side["mean"]
        if recipe.is_variational:
            table += jnp.exp(side["log_sd"]) * jax.random.normal(own, table.shape)
        latents.append(table[rows])
    errors = (score(recipe, params["network"], *latents) - batch.targets) ** 2
    # A point estimate would fit its noise away, so there the noise stays at the targets' variance.
    log_noise = params["log_noise"] * recipe.is_variational
    misfit = jnp.mean(batch.weights * (errors * jnp.exp(-log_noise) + log_noise)) / 2
    penalty += (5 if recipe.is_variational else 25) * sum(
        (weights**2).sum() for weights in jax.tree.leaves(params["network"])
    )
    return misfit + penalty / total, errors.mean()


def _optimiser(recipe: SVIPMF, iterations: int, pace: float) -> Any:
    def adam(rate: float) -> Any:
        return optax.adam(optax.cosine_decay_schedule(pace * rate, iterations, 0.02))

    rates = {"latent": adam(recipe.learning_rate), "network": adam(recipe.network_rate)}
    return optax.multi_transform(
        rates, lambda params: {n: "network" if n == "network" else "latent" for n in params}
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run(
    recipe: SVIPMF,
    iterations: int,
    pace: float,
    batch: int,
    carry: Any,
    data: Data,
    size: Any,
    seen: Any,
    key: Any,
    count: Any,
) -> Any:
    optimiser = _optimiser(recipe, iterations, pace)

    def step(at: Any, carry: Any) -> Any:
        params, state, _ = carry
        pick, noise = jax.random.split(jax.random.fold_in(key, at))
        rows = jax.random.randint(pick, (batch,), 0, size)
        some = Data(*(column[rows] for column in data))
        gradient, error = jax.grad(_loss, has_aux=True)(params, recipe, some, seen, size, noise)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(params, updates), state, error

    return jax.lax.fori_loop(0, count, step, carry)


def train(
    recipe: SVIPMF, params: Params, data: Data, iterations: int, seed: int, pace: float = 1.0
) -> tuple[Params, float]:
    """The trained parameters, and their squared error on the last batch."""
    size = len(data.targets)
    # Shapes that change by a few rows would compile again after every interaction.
    padded = Data(*(jnp.asarray(np.pad(column, (0, -size % 4096))) for column in data))
    batch = recipe.batch or int(np.clip(len(padded.targets) // 20, 512, 65_536))
    seen = tuple(
        (np.bincount(rows, minlength=len(params[name]["mean"])) > 0).astype(np.float32)
        for name, rows in zip(("users", "items"), data, strict=False)
    )
    carry = params, _optimiser(recipe, iterations, pace).init(params), jnp.zeros(())
    for chunk in steps(f"Training {recipe.name}", -(-iterations // _CHUNK)):
        key = jax.random.fold_in(jax.random.key(seed), chunk)
        count = min(_CHUNK, iterations - chunk * _CHUNK)
        carry = _run(recipe, iterations, pace, batch, carry, padded, size, seen, key, count)
        # Predicting the mean alone has an error of 1.
        if not float(carry[2]) < 1e3:
            raise InputError(
                f"{recipe.name} diverged by iteration {chunk * _CHUNK + count}; "
                f"lower learning_rate from {recipe.learning_rate:g}"
            )
    return jax.tree.map(np.array, carry[0]), float(carry[2])
