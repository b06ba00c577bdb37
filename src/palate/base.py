"""The base class of `Recommender` and `Bandit`."""

import abc
import os
from collections.abc import Callable
from typing import Any, Self

from palate import policies
from palate.policies import Policy
from palate.policies.picks import snapshot_of
from palate.store import files


class DecisionMaker(abc.ABC):
    model: Any
    sequence: int  # of the latest event
    version: int  # fits so far

    @property
    def policy(self) -> Policy:
        """Set it to a name, a name with its first parameter such as "ucb:0.8", or an object."""
        return self._policy

    @policy.setter
    def policy(self, policy: str | Policy) -> None:
        self._policy = policies.resolve(policy)

    def _after_fork(self) -> None:  # noqa: B027
        """In the child: drop the work that other threads had begun."""

    @abc.abstractmethod
    def begin_state(self) -> Callable[[], dict[str, Any]]:
        """Quickly fix the moment that `state` describes, and return the slow remainder."""

    @classmethod
    @abc.abstractmethod
    def restore(cls, state: dict[str, Any], model: Any = None, policy: Any = None) -> Self: ...

    def state(self) -> dict[str, Any]:
        """Everything, as arrays and JSON values."""
        return self.begin_state()()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file, which is replaced whole or not at all."""
        files.write(path, self.state())

    def copy(self, policy: str | Policy | None = None) -> Self:
        """An independent one in the same state."""
        return self.restore(
            files.copied(self.state()), self.model, policy or snapshot_of(self.policy)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a study can send one to another process."""
        return self.restore, (self.state(), self.model, self.policy)
