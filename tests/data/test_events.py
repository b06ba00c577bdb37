"""Analytics and shops' exports: their event names, nested records, refunds and dislikes."""

import json

import pandas as pd
import polars as pl
import pytest

import palate

# From each maker's own list of events, with the strength that each should have; None is ignored.
DOCUMENTED = {
    0: "view_item_list, view_promotion, view_search_results, Products Searched, Product List Viewed, "
    "Product List Filtered, Promotion Viewed, collection_viewed, search_submitted",
    1: "view_item, select_item, select_promotion, select_content, page_view, Promotion Clicked, "
    "Product Clicked, Product Viewed, page_viewed, product_viewed, View, Click",
    2: "add_to_cart, add_to_wishlist, view_cart, begin_checkout, add_shipping_info, add_payment_info, "
    "share, Product Added, Cart Viewed, Checkout Started, Checkout Step Viewed, Checkout Step Completed, "
    "Payment Info Entered, Product Added to Wishlist, Wishlist Product Added to Cart, Product Shared, "
    "Cart Shared, product_added_to_cart, checkout_address_info_submitted, payment_info_submitted, "
    "checkout_contact_info_submitted, checkout_shipping_info_submitted",
    4: "purchase, Order Completed, Product Reviewed, checkout_completed, Watch, like, download",
    None: "remove_from_cart, refund, session_start, first_visit, user_engagement, login, sign_up, search, "
    "Product Removed, Order Updated, Order Refunded, Order Cancelled, Coupon Entered, Coupon Applied, "
    "Coupon Denied, Coupon Removed, Product Removed from Wishlist, product_removed_from_cart, alert_displayed",
}


def liked(log):
    return sorted(zip(log.users[log.liked].tolist(), log.items[log.liked].tolist(), strict=True))


def test_documented_names():
    wanted = {name: value for value, names in DOCUMENTED.items() for name in names.split(", ")}
    log = palate.read({"user": ["ana"] * len(wanted), "item": list(wanted), "event": list(wanted)})
    found = dict(zip(log.items, log.ratings, strict=True))
    assert {name: found.get(name) for name in wanted} == wanted


def test_a_strength_of_ones_own_stands_before_ours():
    events = {"user": [1, 1, 1], "item": [1, 2, 3], "event": ["share", "cart", "login"]}
    assert palate.read(events, strengths={"share": 3, "login": 0.5}).ratings.tolist() == [3, 2, 0.5]


def test_a_dislike_is_never_a_like():
    said = {"x": "view dislike view", "y": "like dislike", "z": "dislike purchase"}
    events = [{"user": 1, "item": item, "event": x} for item in said for x in said[item].split()]
    log = palate.read(events)
    assert liked(log) == [(1, "z")]
    rec = palate.Recommender(model="likes").fit(log)
    rec.observe(2, "x", event="thumbs_down")
    assert sorted(rec.recommend(2).items) == ["y", "z"]


def test_a_rating_among_other_events_counts_by_its_value():
    frame = pd.DataFrame({"USER_ID": 1, "ITEM_ID": [1, 1, 2, 3], "EVENT_VALUE": [None, 1, 5, 0.3]})
    log = palate.read(frame.assign(EVENT_TYPE=["click", "rating", "rating", "watch"]))
    assert liked(log) == [(1, 2), (1, 3)]


def ga4(event, items, order="(not set)"):
    return {
        "event_date": "20240301",
        "event_timestamp": "1709290000000000",
        "event_name": event,
        "event_params": [{"key": "ga_session_id", "value": {"int_value": "5"}}],
        "user_id": None,
        "user_pseudo_id": "ana",
        "ecommerce": {"transaction_id": order},
        "items": [{"item_id": item, "item_name": "A thing", "quantity": 1} for item in items],
    }


def segment(event, items, order=None):
    products = [{"product_id": item, "name": "A thing", "price": 3} for item in items]
    return {
        "type": "track",
        "event": {"view_item": "Product Viewed", "purchase": "Order Completed"}.get(
            event, "Order Refunded"
        ),
        "anonymousId": "ana",
        "timestamp": "2024-03-01T10:46:40.000Z",
        "context": {"library": {"name": "analytics.js"}},
        "properties": products[0]
        if event == "view_item"
        else {"order_id": order, "products": products},
    }


@pytest.mark.parametrize("record", [ga4, segment])
@pytest.mark.parametrize("form", ["lines", "list", "batch", "objects", "paths", "parquet", "csv"])
def test_nested_records_with_refunds(record, form, tmp_path):
    records = [
        record("view_item", "a"),
        record("view_item", "b"),
        record("purchase", "bcd", "1"),
        record("purchase", "de", "2"),
        record("purchase", "fg", "3"),
        record("refund", "", "1"),
        record("refund", "f", "3"),
    ]
    source = tmp_path / "export"
    if form == "objects":
        source = records
    elif form == "paths":
        pd.json_normalize(records).to_csv(source)
    elif form == "parquet":
        pl.read_json(json.dumps(records).encode(), infer_schema_length=None).write_parquet(source)
    elif form == "csv":
        frame = pd.DataFrame(records).map(
            lambda x: json.dumps(x) if isinstance(x, dict | list) else x
        )
        frame.to_csv(source, index=False)
    else:
        whole = json.dumps(records if form == "list" else {"batch": records}, indent=1)
        source.write_text("\n".join(map(json.dumps, records)) if form == "lines" else whole)
    log = palate.read(source)
    assert liked(log) == [("ana", item) for item in "adeg"]
    assert set(log.times) == {1709290000}


def test_a_refund_with_no_order_undoes_one_purchase():
    said = {"x": "purchase refund", "y": "purchase purchase refund"}
    events = [{"user": 1, "item": item, "event": x} for item in said for x in said[item].split()]
    assert liked(palate.read(events)) == [(1, "y")]
    assert len(liked(palate.read(events, strengths={"refund": None}))) == 2


def test_orders_marked_as_refunded_or_cancelled(tmp_path):
    (tmp_path / "orders.csv").write_text(
        "Name,Email,Financial Status,Cancelled at,Lineitem quantity,Lineitem sku\n"
        "#1,a@example.com,refunded,,1,A\n#1,a@example.com,,,1,B\n"
        "#2,a@example.com,paid,2024-03-11 09:00:00 -0400,1,C\n#2,a@example.com,,,1,D\n"
        "#3,a@example.com,partially_refunded,,1,E\n#3,a@example.com,,,1,F\n"
    )
    log = palate.read(tmp_path / "orders.csv")
    assert log.items.tolist() == ["E", "F"] and sum(log.dropped.values()) == 4
    loans = {"reader": [1, 2, 3], "book": [1, 1, 2], "status": ["returned", "returned", "out"]}
    assert len(palate.read(loans)) == 3
