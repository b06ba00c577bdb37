"""The launch protocol: new items must find their audience."""

from collections.abc import Callable
from itertools import starmap
from typing import Any

import numpy as np

from palate.compute import Array, spread
from palate.compute.cluster import each
from palate.compute.sorting import group
from palate.data.attributes import Records
from palate.data.log import Log
from palate.errors import InputError
from palate.evaluate.new_users import Policies, map_for, responder
from palate.evaluate.splits import Truth
from palate.recommender.recommender import Recommender
from palate.reports.comparison import judge, leading
from palate.reports.results import Figure, Plot, Section, Series

_BASELINE = "Beta-Thompson (tuned)"
_MOST_USERS, _MOST_ITEMS = 1000, 2000
# Each is the prior's mean and its weight in impressions.
_BETA_PRIORS = [(0.5, 2), (0.03, 10), (0.03, 40), (0.01, 30)]


class Launch:
    """Half of the items are new. Users visit in shuffled rounds, and get one item a visit."""

    def __init__(
        self, log: Log, seed: int, rounds: int = 20, new_share: float = 0.5, hidden: float = 0.0
    ) -> None:
        self.log, self.seed, rng = log, seed, np.random.default_rng(seed)
        n_items = len(log.item_ids)
        self.is_new = rng.random(n_items) < min(new_share, _MOST_ITEMS / n_items)
        self.new = np.flatnonzero(self.is_new)
        if not len(self.new):
            raise InputError("the log has too few items to launch any")
        users = rng.permutation(len(log.user_ids))[:_MOST_USERS]
        self.rounds = min(rounds, max(1, len(self.new) // 2))
        self.visits = np.array([rng.permutation(len(users)) for _ in range(self.rounds)])
        (starts, order), liked = group(log.user_rows, len(log.user_ids)), log.liked
        self.truths = []
        for user in users.tolist():
            own = order[starts[user] : starts[user + 1]]
            columns = log.item_rows[own], log.ratings[own], log.outcomes[own], liked[own]
            self.truths.append(Truth(log.user_ids.ids[user], *columns))
        self.likes = [set(truth.items[truth.liked].tolist()) for truth in self.truths]
        # Old items can be liked only if some of their rows are `hidden` from the fit.
        self.in_train = ~self.is_new[log.item_rows] & (rng.random(len(log)) >= hidden)
        # A log names popular items first, and ties go to the earlier item. That would be a hint.
        self.new = rng.permutation(self.new)
        self.new_ids = [log.item_ids.ids[row] for row in self.new.tolist()]

    @property
    def train(self) -> Log:
        return self.log.undated()[self.in_train]

    def play(self, pick: Callable[[int], int]) -> Array:
        """Likes, as (users, rounds). `pick` chooses for a user, and learns from the feedback."""
        hits = np.zeros((len(self.truths), self.rounds), bool)
        for round, users in enumerate(self.visits.tolist()):
            for user in users:
                hits[user, round] = pick(user) in self.likes[user]
        return hits

    def by_recommender(self, rec: Recommender, **options: Any) -> Array:
        """`options` go to `recommend`."""
        responders = [responder(rec, self.log, truth.user, truth) for truth in self.truths]
        shown: list[list[Any]] = [[] for _ in self.truths]

        def pick(user: int) -> int:
            (item,) = rec.recommend(self.truths[user].user, 1, exclude=shown[user], **options).items
            row = self.log.item_ids.rows[str(item)]
            shown[user].append(item)
            responders[user](item, row)
            return row

        return self.play(pick)

    def by_beta_thompson(self, mean: float, weight: float) -> Array:
        rng = np.random.default_rng(self.seed)
        counts = np.outer([mean * weight, (1 - mean) * weight], np.ones(len(self.new)))
        shown: list[list[int]] = [[] for _ in self.truths]
        # One table of draws serves many visits: only the chosen item's column goes stale.
        draws, used = np.empty((0, 0)), 0

        def pick(user: int) -> int:
            nonlocal draws, used
            if used == len(draws):
                draws, used = rng.beta(counts[0], counts[1], (64, len(self.new))), 0
            draws[used, shown[user]] = -1
            place = int(draws[used].argmax())
            shown[user].append(place)
            counts[int(self.new[place] not in self.likes[user]), place] += 1
            used += 1
            draws[used:, place] = rng.beta(counts[0, place], counts[1, place], len(draws) - used)
            return int(self.new[place])

        return self.play(pick)

    def tuned_beta_thompson(self) -> Array:
        return max(spread(lambda prior: self.by_beta_thompson(*prior), _BETA_PRIORS), key=np.sum)

    def features(self, table: Records | None) -> dict[str, Any] | None:
        if table is None:
            return None
        places = {str(id): place for place, id in enumerate(table.ids)}
        rows = [places.get(str(id)) for id in self.new_ids]
        return {
            name: [None if r is None else cells[r] for r in rows]
            for name, cells in table.cells.items()
        }


def launch(rec: Recommender, world: Launch, policies: Policies) -> Section:
    """`rec` is fitted on `world.train`, for likes."""
    runs: dict[str, tuple[Any, Any]] = {name: (policy, None) for name, policy in policies.items()}
    if features := world.features(world.log.item_table):
        first = next(iter(policies))
        runs[f"{first}, with attributes"] = policies[first], features

    def launched(policy: Any, features: Any) -> Recommender:
        fresh = rec.copy(policy)
        fresh.remove_items(fresh.items)
        fresh.add_items(world.new_ids, features)
        return fresh

    copies, local = list(starmap(launched, runs.values())), map_for(rec, policies.values())
    played = each("Launch", lambda at: world.by_recommender(copies[at]), range(len(runs)), local)
    hits = dict(zip(runs, played, strict=True))
    hits[_BASELINE] = world.tuned_beta_thompson()
    curves = [Series.of(name, hit, name == _BASELINE) for name, hit in hits.items()]
    section = Section(
        "launch",
        "New items",
        f"{len(world.new):,} items are left out of the fit and then added. {len(world.truths):,} "
        f"users visit {world.rounds} times, and get one new item a visit. Here users do teach each other.",
        {name: {"likes a visit": Figure.of(hit.mean(axis=1))} for name, hit in hits.items()},
        plots=[Plot("Likes in each round", "round", "likes a visit", leading(curves))],
    )
    likes = {name: hit.mean(axis=1) for name, hit in hits.items()}
    return judge(section, likes, "likes a visit", baselines=[_BASELINE])
