"""A plain item-to-item scorer, with no factors: the least that a model can be."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from palate.compute import Array
from palate.factor.model import Feedback, Posterior
from palate.factor.output import Output
from palate.policies.scores import Scores


@dataclass(eq=False)
class Neighbours(Posterior):
    """A belief is the sum of the rows of the user's items, beside a popularity that counts for one."""

    chances: Array  # (items, items): of liking the column's item, for those who like the row's
    popularity: Array
    output: Output

    def belief(self, user, observations, retained, prior_mean):
        likes = observations.targets.clip(0, 1) * observations.weights
        total = 1 + likes.sum()
        return (self.popularity + likes @ self.chances[observations.items]) / total, total

    def scores(self, belief, pool):
        mean = belief[0][items := pool.items()]
        return Scores.of(items, mean, user_var=(mean * (1 - mean) + 1e-6) / (1 + belief[1]) / 10)


@dataclass(frozen=True)
class ItemNeighbours:
    name, handles = "item-neighbours", (Feedback.IMPLICIT,)
    restore = staticmethod(Neighbours.restore)

    def fit(self, evidence, previous=None):
        pairs, shape = (evidence.users, evidence.items), (evidence.n_users, evidence.n_items)
        likes = scipy.sparse.csr_array((evidence.targets.clip(0, 1) ** 4, pairs), shape)
        counts, together = likes.sum(axis=0), (likes.T @ likes).toarray()
        popularity = counts / evidence.n_users
        np.fill_diagonal(together, 0)
        chances = (together + 5 * popularity) / (counts[:, None] + 5)
        return Neighbours(chances, popularity, Output.clipped(0, 1, 0.1, rate=popularity.mean()))
