"""Top-ten lists from policies and baselines, scored against what users went on to like."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from palate.compute import Array, kernel
from palate.data.log import Log, is_guest
from palate.evaluate import metrics
from palate.evaluate.new_users import Policies, ranking_cells, under_each
from palate.evaluate.splits import Split
from palate.policies.picks import is_builtin, name_of
from palate.recommender.recommender import Recommender
from palate.reports.comparison import judge
from palate.reports.results import Figure, Section

DEFAULT_MODEL = "the default model"
MOST_CASES = 2000
_CELLS_AT_ONCE = 10_000_000


class Case(NamedTuple):
    """All are rows of the training log."""

    user: int  # or -1 for a cart, which is then what is `barred`
    barred: Array
    liked: Array


# From some cases to a score for each of them and each item. A list of them is tuned on the test.
type Baseline = Callable[[Sequence[Case]], Array]


def known_cases(split: Split, seed: int, repeats: bool = False) -> list[Case]:
    """A sample of the known users who liked something: something new to them, unless `repeats`."""
    train, cases = split.train, list[Case]()
    starts, by_user = train.by_user()
    for at in np.random.default_rng(seed).permutation(len(split.truths)).tolist():
        truth = split.truths[at]
        if (user := train.user_ids.rows.get(str(truth.user))) is None or is_guest(truth.user):
            continue
        seen = by_user.item_rows[starts[user] : starts[user + (not repeats)]]
        if len(liked := np.setdiff1d(truth.items[truth.liked], seen)):
            cases.append(Case(user, seen, liked))
        if len(cases) == MOST_CASES:
            break
    return cases


def compare(
    section: Section,
    rec: Recommender,
    train: Log,
    cases: list[Case],
    policies: Policies,
    baselines: Mapping[str, Baseline | list[Baseline]],
    k: int = 10,
) -> Section:
    """Fill the section. `rec` is fitted on `train`."""
    if not cases:
        return section
    ids, k = train.item_ids.ids, min(k, len(train.item_ids))
    relevant = np.array([len(case.liked) for case in cases])

    def padded(rows: Array) -> Array:
        return np.append(rows, np.full(k - len(rows), -1))

    def served(own: Recommender, case: Case) -> Array:
        barred = [ids[row] for row in case.barred.tolist()]
        if case.user < 0:
            slate = own.recommend(None, k, given=barred)
        else:
            slate = own.recommend(
                train.user_ids.ids[case.user], k, exclude=barred, repeats=not barred
            )
        return padded(train.item_ids.find(slate.items))

    def ranked(baseline: Baseline) -> Array:
        size, lists = 1 + _CELLS_AT_ONCE // len(ids), np.full((len(cases), k), -1)
        for start in range(0, len(cases), size):
            table = np.array(baseline(some := cases[start : start + size]), order="C")
            for case, scores, picks in zip(some, table, lists[start:], strict=False):
                scores[case.barred] = -np.inf
                _fill_with_best(picks, scores)
        return lists

    likes = [set(case.liked.tolist()) for case in cases]

    def hits(picks: Array) -> Array:
        rows = zip(picks.tolist(), likes, strict=True)
        return np.array([list(map(liked.__contains__, row)) for row, liked in rows])

    lists = under_each(
        section.title, rec, policies, lambda own: np.array([served(own, case) for case in cases])
    )
    rivals = list(baselines)
    # A model's author wants to know whether it beats what they started from.
    if not is_builtin(rec.model):
        plain, first = Recommender(seed=rec.seed), next(iter(policies.values()))
        plain.fit(replace(train, item_table=None)).policy = first
        lists[DEFAULT_MODEL] = np.array([served(plain, case) for case in cases])
        rivals.append(DEFAULT_MODEL)
    for name, tries in baselines.items():
        found = map(ranked, tries if isinstance(tries, list) else [tries])
        lists[name] = max(found, key=lambda picks: metrics.ndcg(hits(picks), relevant).sum())
    found_hits = {name: hits(picks) for name, picks in lists.items()}
    for name, hit in found_hits.items():
        section.rows[name] = {
            **ranking_cells(hit, relevant),
            f"hit rate@{k}": Figure.of(hit.any(axis=1)),
            "coverage": len(np.unique(lists[name][lists[name] >= 0])) / len(ids),
        }
    gains = {name: metrics.ndcg(hit, relevant) for name, hit in found_hits.items()}
    if DEFAULT_MODEL in gains:
        gap = Figure.of(gains[next(iter(policies))] - gains[DEFAULT_MODEL])
        section.method += (
            f" Case by case, {name_of(rec.model)}'s NDCG@{k} less the default model's is "
        )
        section.method += f"{gap.mean:+.4f} (95% interval {gap.low:+.4f} to {gap.high:+.4f})."
    return judge(section, gains, f"NDCG@{k}", baselines=rivals)


@kernel
def _fill_with_best(picks: Array, scores: Array) -> None:
    """Ties go to the earlier item. A score of −∞ is never picked."""
    values = np.full(len(picks), -np.inf)
    for item, score in enumerate(scores):
        if score > values[-1]:
            at = len(picks) - 1
            while at and values[at - 1] < score:
                picks[at], values[at] = picks[at - 1], values[at - 1]
                at -= 1
            picks[at], values[at] = item, score
