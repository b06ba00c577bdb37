"""Trending, search, audiences and batches."""

import re
import subprocess
import sys
import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import palate
from palate.recommender import audience


def test_trending_finds_the_season_and_follows_live_events(grocer):
    meals = grocer.trending(5, where={"aisle": {"not": "Staples"}})
    assert {grocer.attributes(item)["aisle"] for item in meals} == {"Barbecue"}
    grocer.add_items(["fad"])
    for user in range(200):
        grocer.observe(f"fan {user}", "fad", 1)
        grocer.observe("bot", "P000", 1)
    assert grocer.trending(1).items == ["fad"]
    for user in range(200):
        grocer.forget(f"fan {user}")
    assert not {"fad", "P000"} & set(grocer.trending())


def test_trending_without_times_starts_as_popularity(rec, world):
    counts = np.bincount(world.log.items[world.log.liked])
    assert rec.trending(5).score.tolist() == sorted(counts)[:-6:-1]
    for user in range(100):
        rec.observe(f"fan {user}", int(counts.argmin()), 5)
    assert rec.trending(1).items == [counts.argmin()]


def test_search_forgives_and_ranks():
    titles = [
        "Toy Story 2",
        "Toy Story",
        "Toyota stories",
        "Amélie",
        "Straße",
        "Schindler's List",
        "千と千尋の神隠し",
    ]
    rec = palate.Recommender()
    rec.add_items(range(7), {"title": titles, "year": [1999, 1995, 2001, 2001, 1960, 1993, 2001]})
    for query, expected in {
        "toy story": [1, 0],
        "TOY sto": [1, 0, 2],
        "amelie": [3],
        "STRASSE": [4],
        "schindlers": [5],
        "神隠": [6],
        "yota": [2],
        "3": [3],
        "": [],
        "(": [],
    }.items():
        assert rec.search(query).items == expected, query
    rec.add_items({"new": {"title": "Toy soldiers"}})
    rec.update_items({1: {"title": "Cars"}})
    rec.remove_items([0])
    rec.add_items({"named": {"name": "Walnut bread"}, "described": {"description": "Walnuts"}})
    assert list(map(rec.title, rec.search("walnut"))) == ["Walnut bread", "Walnuts"]
    assert rec.search("toy").items == ["new", 2] and rec.search(
        "toy", where={"year": 2001}
    ).items == [2]


@given(
    st.lists(st.text("abÉe ", min_size=1, max_size=8), min_size=1, max_size=20),
    st.text("abe ", max_size=4),
)
def test_search_finds_just_the_titles_with_every_word(titles, query):
    rec, half = palate.Recommender(), len(titles) // 2 + 1
    for part in (range(half), range(half, len(titles))):
        rec.add_items(part, {"title": [f"x {titles[at]}" for at in part]})
        rec.search("x")
    plain = [re.sub("\u0301", "", unicodedata.normalize("NFD", title)).lower() for title in titles]
    expected = [
        at
        for at, title in enumerate(plain)
        if query.split() and all(x in title for x in query.split())
    ]
    assert sorted(rec.search(query, 50)) == expected


def test_an_audience_is_the_best_by_predict(rec, monkeypatch):
    rec.forget(3)
    eligible = [user for user in rec.users if 7 not in {entry.item for entry in rec.history(user)}]
    means, found = rec.predict(eligible, 7).mean, rec.audience(7, 20)
    assert found.users == [eligible[at] for at in np.argsort(-means, kind="stable")[:20]]
    assert_allclose(found.mean, np.sort(means)[:-21:-1])
    monkeypatch.setattr(audience, "_FEWEST_SCORED", 100)
    assert len(set(rec.audience(7, 20)) & set(found)) >= 15


def test_users_are_no_guests_aliases_or_erased():
    log = {"user": [5, None, 2, 9], "item": list("abab"), "order": [1, 2, 3, 4]}
    rec = palate.Recommender().fit(log)
    rec.observe("ana", "a", 1)
    rec.add_users({"bo": {"age": 3}})
    rec.merge_users(9, 5)
    rec.forget(2)
    assert rec.users == [5, "ana", "bo"] and rec.audience("b").users == ["ana"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"repeats": True, "where": {"brand": "Acme"}, "exclude": ["P000"]},
        {"at_most": {"brand": 2}},
    ],
)
def test_a_batch_is_each_users_own_slate(grocer, options, tmp_path):
    grocer.skip(1001, grocer.recommend(1001).items[0])
    grocer.retract(1002, grocer.history(1002)[0].item)
    grocer.observe("=newcomer", "P010", 1)
    users = grocer.users
    slates, alone = (
        grocer.recommend(users, 5, **options),
        [grocer.recommend(x, 5, **options) for x in users],
    )
    assert slates[0].is_batched == ("at_most" not in options)
    for ours, theirs in zip(slates, alone, strict=True):
        assert ours.items == theirs.items
        assert_allclose(
            [ours.mean, ours.std, ours.propensity],
            [theirs.mean, theirs.std, theirs.propensity],
            rtol=1e-5,
        )
    for name in ("all.csv", "all.parquet"):
        assert grocer.write_slates(tmp_path / name, 5, **options) == 5 * len(users)
    table = pl.read_parquet(tmp_path / "all.parquet")
    assert table["item"].to_list() == [item for slate in alone for item in slate]
    assert table.row(7)[:4] == ("1001", 3, alone[1].items[2], grocer.title(alone[1].items[2]))
    assert "\n'=newcomer,1," in (tmp_path / "all.csv").read_text("utf-8")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.csv", "all.parquet"]


def test_a_file_made_by_several_processes_keeps_its_order(grocer, tmp_path):
    users = grocer.users * 2
    grocer.save(tmp_path / "shop.palate")
    # In a new interpreter, as this one may have loaded JAX or Ray, and then never forks.
    program = (
        "import palate; rec = palate.load('shop.palate');"
        "rec.write_slates('all.csv', 2, users=rec.users * 2, repeats='only', exclude=iter(['P380']))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    expected = [
        (user, item)
        for user in users
        for item in grocer.recommend(user, 2, repeats="only", exclude=["P380"])
    ]
    assert pl.read_csv(tmp_path / "all.csv").select("user", "item").rows() == expected
    with pytest.raises(palate.InputError, match="'colour'"):
        grocer.write_slates(tmp_path / "all.csv", where={"colour": "red"})
    assert pl.read_csv(tmp_path / "all.csv").height == len(expected)
