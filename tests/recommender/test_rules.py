"""Carts, repeats, conditions and merchandising, against plain reckonings from `predict`."""

import datetime
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from shop_logs import checksum

import palate
from palate.policies import EpsilonGreedy, Greedy, Mixed

ANA, PASTA, BASIL = 1000, "P000", "P030"
RULES = {
    "where": {"brand": {"not": "Thrift"}},
    "boost": [{"where": {"brand": "Hillside"}, "by": 3}],
    "at_most": {"aisle": 2},
    "pin": ["P381"],
}


def values(rec, items, name):
    return [rec.attributes(item).get(name) for item in items]


@pytest.fixture(params=["hybrid", "likes", "pmf"])
def films(request, world, fitted):
    own = {"hybrid": "like", "pmf": "rating"}.get(request.param)
    return fitted[own].copy() if own else palate.Recommender(model="likes").fit(world.log)


@pytest.mark.parametrize("user", [None, ANA, "newcomer"])
def test_a_cart_gets_the_rest_of_its_meal_and_stores_nothing(grocer, user):
    before = checksum(grocer)
    slate = grocer.recommend(user, 6, given=[PASTA, BASIL], repeats=True)
    assert not {PASTA, BASIL} & set(slate) and values(grocer, slate, "aisle").count("Italian") >= 3
    assert checksum(grocer) == before
    reason = grocer.explain(user, "P010", given=[PASTA, BASIL], k=10)
    assert any(one.item in (PASTA, BASIL) and one.effect > 0 for one in reason)


def test_given_items_count_as_likes_under_every_model(films):
    films.observe("bo", 3, 1)
    slate = films.recommend("bo", given=[0, 6, 12])
    for item in (0, 6, 12):
        films.observe("bo", item, 5)
    assert len(set(slate) & set(films.recommend("bo"))) >= 8


def test_one_fit_serves_three_kinds_of_repeats(grocer):
    had = {entry.item for entry in grocer.history(ANA)}
    grocer.skip(ANA, skipped := grocer.recommend(ANA, 1).items[0])
    assert not had & set(grocer.recommend(ANA, 200))
    assert set(grocer.recommend(ANA, 200, repeats="only")) == had
    assert set(grocer.recommend(ANA, 200, repeats=True)) == set(grocer.items) - {skipped}
    assert grocer.recommend("newcomer", repeats="only").items == []


def test_negation_dates_and_case(grocer):
    grocer.add_items(
        {"new": {"added": datetime.datetime(2024, 11, 30, 18)}, "later": {"added": "TBA"}}
    )

    def matching(**where):
        return set(grocer.recommend("bo", 500, where=where))

    acme = {item for item in grocer.items if item.endswith("0")}
    assert (
        matching(brand="ACME") == acme
        and matching(brand={"not": "acme"}) == set(grocer.items) - acme
    )
    assert matching(added={"min": "2024-11-01", "max": datetime.date(2024, 11, 30)}) == {"new"}
    assert matching(added={"not": {"max": "2023-12-31"}}) == {"new", "later"}
    assert set(values(grocer, matching(price={"min": 4.5, "not": [5, 5.5]}), "price")) == {
        4.5,
        5.25,
    }
    assert (
        "'Akme'; did you mean 'Acme'"
        in grocer.recommend("bo", where={"brand": {"not": "Akme"}}).notes[0]
    )


def test_boosts_multiply_the_odds_and_leave_the_means(films):
    boost = [
        {"where": {"genre": ["Crime", "Horror"]}, "by": 3},
        {"where": {"genre": "Horror"}, "by": 0.1},
    ]
    means = films.predict("bo", range(120)).mean
    share = means if films.objective == "like" else (means - 1) / 4
    factors = [
        {"Crime": 3, "Horror": 0.3}.get(genre, 1) for genre in values(films, range(120), "genre")
    ]
    slate = films.recommend("bo", 15, boost=boost)
    assert slate.items == np.argsort(-share / (1 - share) * factors)[:15].tolist()
    assert_allclose(slate.mean, means[slate.items], rtol=1e-5)


def test_a_boost_reaches_a_cold_item(grocer):
    grocer.add_items({"new": {"brand": "Fresh"}})
    assert (
        grocer.recommend(
            ANA, boost=[{"where": {"brand": "Fresh"}, "by": 1e4}], policy="greedy"
        ).items[0]
        == "new"
    )


def test_caps_pass_over_items_and_count_pins(films):
    ranked, counts = (
        films.recommend(5, 120, exclude=[7]).items,
        Counter(values(films, [7], "genre")),
    )
    expected = [7]
    for item, genre in zip(ranked, values(films, ranked, "genre"), strict=True):
        counts[genre] += 1
        expected += [item] * (counts[genre] <= 2)
    assert films.recommend(5, 20, at_most={"genre": 2}, pin=[7]).items == expected


def test_a_pin_overrules_history_and_nothing_else(grocer):
    had = grocer.history(ANA)[0].item
    assert grocer.recommend(ANA, 1, pin=[had, PASTA]).items == [had]
    grocer.remove_items([BASIL])
    for options in ({"given": [PASTA]}, {"exclude": [PASTA]}, {"where": {"aisle": "Baking"}}):
        assert not {PASTA, BASIL} & set(grocer.recommend(ANA, pin=[PASTA, BASIL], **options))


@pytest.mark.parametrize("policy", ["balanced", "thompson", "epsilon-greedy:0.5", "boltzmann"])
@pytest.mark.parametrize("rules", [{}, {**RULES, "at_most": {"aisle": 9}}, {"variety": 0.5}])
def test_pages_are_stable_and_join_up(grocer, policy, rules):
    grocer.add_items({f"new-{n}": {"brand": "Acme"} for n in range(9)})

    def pages():
        return [
            grocer.recommend(ANA, 7, offset=at, policy=policy, **rules) for at in range(0, 49, 7)
        ]

    listed = [item for page in pages() for item in page]
    assert len(set(listed)) == 49 and listed == [item for page in pages() for item in page]
    assert all((page.propensity == 1).all() and len(page.mean) == 7 for page in pages())


def test_dormant_items_come_last_unless_a_boost_wakes_them():
    export = palate.synthetic.orders(100)
    table = {
        sku: {"aisle": aisle} for sku, aisle in zip(export["sku"], export["aisle"], strict=True)
    }
    table |= {f"D{n}": {"aisle": "Italian", "brand": "Zed"} for n in range(400)}
    rec, options = (
        palate.Recommender().fit(export, items=table),
        {"where": {"aisle": "Italian"}, "repeats": True},
    )
    listed = [
        item for offset in range(0, 40, 10) for item in rec.recommend(ANA, offset=offset, **options)
    ]
    assert len(set(listed)) == 40 and "".join(item[0] for item in listed) == "P" * 15 + "D" * 25
    assert (
        rec.recommend(ANA, boost=[{"where": {"brand": "Zed"}, "by": 1e6}], policy="greedy").items[
            0
        ][0]
        == "D"
    )


def test_long_arrays_that_print_alike_are_different_filters(grocer):
    for aisle in ("Baking", "Indian"):
        where = {"aisle": np.array(["x"] * 600 + [aisle] + ["x"] * 600)}
        assert set(values(grocer, grocer.recommend(ANA, where=where), "aisle")) == {aisle}


def test_a_page_is_a_part_of_a_longer_slate(films):
    assert films.recommend(5, 10, offset=35).items == films.recommend(5, 45).items[35:]
    assert films.recommend(5, offset=500).items == []


@pytest.mark.parametrize(
    "policy", [Mixed(Greedy(), 0.5), EpsilonGreedy(0.3), "thompson", "balanced"]
)
def test_propensities_are_the_frequencies(grocer, policy):
    grocer.add_items({f"new-{n}": {"brand": "Acme"} for n in range(3)})
    slates = [grocer.recommend(ANA, 5, policy=policy, **RULES) for _ in range(600)]
    counts = Counter(slot for slate in slates for slot in enumerate(slate))
    assert all(slate.items[0] == "P381" for slate in slates)
    for slate in slates:
        assert max(Counter(filter(None, values(grocer, slate, "aisle"))).values()) <= 2
        assert "Thrift" not in values(grocer, slate, "brand")
    for slate in slates[:6]:
        assert_allclose(
            slate.propensity, [counts[slot] / 600 for slot in enumerate(slate)], atol=0.1
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"user": None}, "name a user"),
        ({"given": ["nope"]}, "given: item 'nope'"),
        ({"given": PASTA}, "given must be a list"),
        ({"pin": ["nope"]}, "pin: item 'nope'"),
        ({"repeats": "always"}, "repeats must be"),
        ({"offset": -1}, "offset"),
        ({"offset": 10**9}, "the most is 10,000"),
        ({"at_most": {"colour": 1}}, "'colour' in at_most"),
        ({"at_most": {"brand": 0}}, "at_most of 'brand'"),
        ({"at_most": 2}, "at_most must be"),
        ({"boost": {"where": {}, "by": 2}}, "boost must be a list"),
        ({"boost": [{"where": {"brand": "Acme"}}]}, "boost 0 must have where and by"),
        ({"boost": [{"where": {"brand": "Acme"}, "by": 0}]}, "above 0"),
        ({"boost": [{"where": {"colour": 1}, "by": 2}]}, "'colour' in boost 0"),
        ({"where": {"brand": "Akme"}}, "did you mean 'Acme'"),
        ({"where": {"brand": {"nor": "Acme"}}}, "'nor'"),
        ({"where": {"brand": {"not": {"not": "Acme"}}}}, "'brand'"),
        ({"where": {"brand": {"min": "2024-01-01"}}}, "holds no dates"),
        ({"where": {"added": {"min": "last week"}}}, "min of 'added'"),
        ({"where": {"price": {"min": 3, "max": 2}}}, "above its max"),
    ],
)
def test_a_bad_rule_is_refused_by_name(fitted_grocer, options, cause):
    before = checksum(fitted_grocer)
    with pytest.raises(palate.InputError, match=cause):
        fitted_grocer.recommend(**{"user": ANA, **options})
    assert checksum(fitted_grocer) == before


def test_unknown_items_can_be_skipped(grocer):
    slate = grocer.recommend(given=["a", PASTA], pin=["b", "a"], skip_unknown=True)
    assert slate.unknown == ["a", "b"] and slate.items == grocer.recommend(given=[PASTA]).items
