"""Item tables and decision logs, and cells that must mean the same in them as in a log."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import palate
from palate.evaluate.logs import evaluate_log

LAYOUTS = Path(__file__).parent / "layouts"


def shop(table):
    rec = palate.Recommender()
    rec.add_items(LAYOUTS / table if isinstance(table, str) else table)
    return rec


def matches(rec, **where):
    return sorted(rec.recommend("ana", 100, where=where).items)


@pytest.mark.parametrize(
    ("separator", "cells", "numbers"),
    [
        (",", ["12", "1,500", "24,000"], [12, 1500, 24000]),
        (",", ["9.5", "1,249.99", "1.500"], [9.5, 1249.99, 1.5]),
        (";", ["9,5", "1.249,99", "1,500"], [9.5, 1249.99, 1.5]),
        (";", ["12", "1.500", "1 200"], [12, 1500, 1200]),
        ("\t", ["$1,299", "2.50 €", "12%"], [1299, 2.5, 0.12]),
        (",", ["7", "#N/A", "NA", "#DIV/0!", "-", ""], [7, *[None] * 5]),
    ],
)
def test_a_cell_means_the_same_to_every_reader(separator, cells, numbers, tmp_path):
    def saved(**columns):
        pl.DataFrame(columns).write_csv(tmp_path / "table.csv", separator=separator)
        return tmp_path / "table.csv"

    ids = list(range(len(cells)))
    log = palate.read(saved(user=ids, item=ids, plays=cells))
    assert log.ratings.tolist() == [number for number in numbers if number is not None]
    rec = shop(saved(item=ids, size=cells))
    assert [rec.attributes(id).get("size") for id in ids] == numbers
    decisions = palate.read_decisions(
        saved(arm=ids, reward=ids, size=cells), need_propensities=False
    )
    assert [context["size"] for context in decisions.contexts] == numbers


def test_item_tables():
    assert [shop("items_thousands.csv").attributes(x)["stock"] for x in (2, 3)] == [1500, 24000]
    assert matches(shop("items_comma_genres.csv"), genre="Drama") == [1, 2, 3]
    assert matches(atomic := shop("atomic.item"), **{"class": "Drama"}) == [1, 2, 3]
    assert (atomic.title(1), shop("items_game_name.tsv").title(1)) == ("Alpha One", "Alpha Quest")
    assert matches(shop("items_dates.csv"), published={"min": "2024-02-01"}) == [2, 3]


def test_commas_part_tags_only_where_the_parts_stand_alone(tmp_path):
    (path := tmp_path / "items.csv").write_text(
        'id,mood,city\n1,"calm, dark","Portland, OR"\n2,calm,"Salem, OR"\n3,dark,Paris\n'
    )
    assert shop(path).attributes(1) == {"mood": ["calm", "dark"], "city": "Portland, OR"}


def test_one_genre_is_learned_with_no_log():
    rec = shop("items_one_genre.csv")
    for item in range(12):
        rec.observe("ana", item, int(item % 3 == 1))
    assert sum(item % 3 == 1 for item in rec.recommend("ana", 6).items) >= 4


@pytest.mark.parametrize("weight", [1, 0.5])
def test_a_sparse_matrix_describes_items(weight, rng):
    users = np.repeat(np.arange(200), 6)
    log = {"user": users, "item": rng.integers(0, 20, len(users)) * 2 + users % 2}
    features = scipy.sparse.coo_array(
        (np.full(50, weight), (np.arange(50), np.arange(50) % 2 * 999))
    )
    rec = palate.Recommender(model="likes").fit(log, items=features)
    unsold = rec.recommend(1, 5, candidates=range(40, 50), policy="greedy").items
    assert [item % 2 for item in unsold] == [1] * 5
    with pytest.raises(palate.InputError, match="items 0 to 38, and the log has 39"):
        rec.fit(log, items=features.tocsr()[:39])
    with pytest.raises(palate.InputError, match="items 0 to 38, and the log has 39"):
        evaluate_log(log, items=features.tocsr()[:39])


def test_decision_tables():
    contexts = palate.read_decisions(LAYOUTS / "decisions_thousands.csv").contexts
    assert [tuple(row.values()) for row in contexts] == [(9.5, 1200), (1249.99, 4), (12.25, 7)]
    for name in ("decisions_cost.csv", "cb_plain.json"):
        assert palate.read_decisions(LAYOUTS / name).rewards.tolist() == [1, 0]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_of_contexts_may_have_blanks(library):
    frame = library.read_csv(LAYOUTS / "contexts.csv")
    bandit = palate.Bandit(["a", "b"]).fit(frame, ["a", "b", "a"], [1, 0, 1])
    row = frame.iloc[1] if library is pd else frame.row(1, named=True)
    assert len(bandit.choose(frame)) == 3 and bandit.choose(row).arm in "ab"
    assert bandit.predict(frame)[1]["a"] == pytest.approx(
        bandit.predict({"device": "desk", "age": None})["a"]
    )
    assert bandit.predict(row)["a"] == pytest.approx(bandit.predict(frame)[1]["a"])
