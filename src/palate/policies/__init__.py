"""Policies: from scores to a decision."""

from palate.policies.builtin import (
    KLUCB,
    UCB,
    Balanced,
    BayesUCB,
    Boltzmann,
    Entropy,
    EpsilonGreedy,
    Greedy,
    Mixed,
    Random,
    Thompson,
)
from palate.policies.hopeful import Hopeful
from palate.policies.names import (
    POLICIES,
    absent,
    by_name,
    from_command_line,
    from_json,
    resolve,
    to_json,
)
from palate.policies.schedules import Decay
from palate.policies.turn import Policy, Turn

__all__ = [
    "KLUCB",
    "POLICIES",
    "UCB",
    "Balanced",
    "BayesUCB",
    "Boltzmann",
    "Decay",
    "Entropy",
    "EpsilonGreedy",
    "Greedy",
    "Hopeful",
    "Mixed",
    "Policy",
    "Random",
    "Thompson",
    "Turn",
    "absent",
    "by_name",
    "from_command_line",
    "from_json",
    "resolve",
    "to_json",
]
