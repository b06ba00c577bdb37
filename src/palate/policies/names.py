"""Policies by name, from a command line, and as JSON."""

import dataclasses
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from palate.compute import Array
from palate.errors import InputError, choose
from palate.policies.builtin import (
    KLUCB,
    UCB,
    Balanced,
    BayesUCB,
    Boltzmann,
    Entropy,
    EpsilonGreedy,
    Greedy,
    Random,
    Thompson,
)
from palate.policies.hopeful import Hopeful
from palate.policies.picks import name_of
from palate.policies.schedules import Decay
from palate.policies.scores import Scores
from palate.policies.turn import Policy, Turn

POLICIES: dict[str, Callable[..., Policy]] = {
    "balanced": Balanced,
    "greedy": Greedy,
    "random": Random,
    "epsilon-greedy": EpsilonGreedy,
    "boltzmann": Boltzmann,
    "ucb": UCB,
    # A short run cannot repay much exploring, and in a long one an arm with an unlucky start must
    # get another chance.
    "growing-ucb": lambda: UCB(Decay(0.5, half_life=2000, floor=2.0, shape="inverse")),
    "thompson": Thompson,
    "hopeful": Hopeful,
    "entropy": Entropy,
    "bayes-ucb": BayesUCB,
    "kl-ucb": KLUCB,
}


def resolve(policy: str | Policy) -> Policy:
    """A policy from an object, a name, or a name and its first parameter, such as "ucb:0.8"."""
    if isinstance(policy, type):
        raise InputError(f"the policy {policy.__name__} is a class; pass {policy.__name__}()")
    if callable(policy):
        return policy
    name, _, parameter = str(policy).partition(":")
    make = choose(POLICIES, name, "policy")
    try:
        parameters = [float(parameter)] if parameter else []
        return make(*parameters)
    except InputError:
        raise
    except ValueError, TypeError:
        raise InputError(f"policy {name!r} does not take the parameter {parameter!r}") from None


def by_name(given: Iterable[Any]) -> dict[str, Policy]:
    """Policies for a report: from a dict of them, or a list of names and objects."""
    pairs = given.items() if isinstance(given, Mapping) else ((name_of(p), p) for p in given)
    found: dict[str, Policy] = {}
    for name, policy in pairs:
        if name in found and not isinstance(policy, str):
            raise InputError(f"two policies are called {name}; pass a dict from name to policy")
        found[str(name)] = resolve(policy)
    return found


def from_command_line(text: str) -> Policy:
    """As `resolve`; or MODULE.NAME, which imports it. Never call this on a stranger's text."""
    if "." not in text.partition(":")[0]:
        return resolve(text)
    if "" not in sys.path:
        sys.path.append("")
    try:
        found = pkgutil.resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the policy {text!r}: {error}") from None
    return resolve(found() if isinstance(found, type) else found)


def absent(scores: Scores, k: int, turn: Turn) -> Array:
    """Stands in for someone's own policy, where a file is opened without it."""
    raise InputError("the model was saved with a policy of your own; give --policy MODULE.NAME")


def to_json(policy: Any) -> dict[str, Any] | None:
    """A built-in policy's name and parameters, or None for someone's own."""
    name = next((name for name, make in POLICIES.items() if type(policy) is make), None)
    return {"name": name, **dataclasses.asdict(policy)} if name else None


def from_json(saved: dict[str, Any] | None) -> Policy:
    if saved is None:
        raise InputError("it was saved with a policy of your own; pass that again as policy=")
    rates = {k: Decay(**v) if isinstance(v, dict) else v for k, v in saved.items() if k != "name"}
    return choose(POLICIES, saved["name"], "policy")(**rates)
