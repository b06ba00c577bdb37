"""A shop's exports, as its tools write them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import palate


def test_an_analytics_export(tmp_path):
    (tmp_path / "log.csv").write_text(
        "event_name,user_id,user_pseudo_id,item_id\n"
        "page_view,,v1,(not set)\nview_item,,v1,A\nbegin_checkout,ana,v2,B\n"
        "refund,ana,v2,B\nshare,ana,v2,A\nlike,ana,v2,A\nview_item_list,bo,v3,C\nTotal,7,,\n"
    )
    with pytest.raises(palate.InputError, match="'like', 'share'"):
        palate.read(tmp_path / "log.csv")
    log = palate.read(tmp_path / "log.csv", strengths={"share": None, "like": None})
    assert list(zip(log.users, log.items, log.ratings, strict=True)) == [
        ("v1", "A", 1),
        ("ana", "B", 2),
        ("bo", "C", 0),
    ]
    assert log.dropped == {"with no item": 1, "with an ignored event": 3}


@pytest.mark.parametrize(("items_shown", "by_rate"), [(5, False), (100, True)])
def test_one_widgets_impressions_do_not_make_an_impression_log(items_shown, by_rate, rng):
    items = np.append(rng.integers(0, 100, 1000), rng.integers(0, items_shown, 5000))
    events = ["click"] * 1000 + ["impression"] * 5000
    log = palate.read({"user": rng.integers(0, 500, 6000), "item": items, "event": events})
    assert log.scale.impressions == by_rate


def test_a_product_feed(run, likes):
    likes.save("m")
    Path("feed.csv").write_text(
        'Handle,Variant SKU,price,in_stock,Tags\nh,1,POA,WAHR,"a, b"\ni,new,5,WAHR,b\nj,2,7,WAHR,c\n'
    )
    assert "121" in run("add-items", "m", "feed.csv", "--update")
    Path("feed.csv").write_text("sku,In Stock\n2,FALSE\n")
    run("update-items", "m", "feed.csv")

    def matching(*conditions):
        where = [word for condition in conditions for word in ("--where", condition)]
        slate = json.loads(run("recommend", "m", "ana", "--json", *where))
        return {str(entry["item"]) for entry in slate["items"]}

    assert matching("price>=1", "price<=9") == {"new", "2"}
    assert matching("in_stock=true") == matching("tags=b") == {"1", "new"}
    assert matching("tags=a", "tags=c") == {"1", "2"}
    assert "nothing was erased" in run("forget", "m", "nobody")


def test_add_items_takes_a_table(likes):
    likes.add_items(pl.DataFrame({"sku": ["a"], "price": [1]}))
    likes.add_items({"b": {"price": 2}})
    assert set(likes.similar(1, where={"price": {"min": 0}})) == {"a", "b"}


def test_likes_of_new_products_teach_about_the_buyer(world):
    rec = palate.Recommender().fit(world.log, items={"item": range(120), "genre": world.genres})
    rec.add_items(["n0", "n1", "n2"], {"genre": ["Horror"] * 3})
    assert "n0" not in rec.similar(list(world.genres).index("Horror"), 3).items
    for item in ("n0", "n1", "n2"):
        rec.observe("ana", item, 5)
    assert {world.genres[item] for item in rec.refit().recommend("ana", 5)} == {"Horror"}


def test_forgetting_leaves_no_earlier_or_refused_attribute(likes, tmp_path):
    for email in ("first-secret", "second-secret"):
        likes.add_users({"ana": {"email": email, "age": 30}})
    with pytest.raises(palate.InputError):
        likes.add_users({"bo": {"email": "refused-secret", "age": "old"}})
    likes.forget("ana")
    likes.save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
