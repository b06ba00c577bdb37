"""Logs in the layouts that people have. Each file in `layouts/` stands for its kind."""

import datetime
import decimal
import json
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from log_rows import rows

import palate

LAYOUTS = Path(__file__).parent / "layouts"


def roles(log):
    return {role: column for role, column, _ in log.reading.columns}


@pytest.fixture(scope="module")
def stars():
    rng = np.random.default_rng(0)
    pairs = rng.choice(30 * 40, 400, replace=False)
    ratings = rng.choice([1, 2, 3, 4, 5], 400, p=[0.05, 0.1, 0.25, 0.35, 0.25])
    return pd.DataFrame({"user": pairs // 40 + 100, "item": pairs % 40 + 500, "rating": ratings})


@pytest.mark.parametrize(
    ("name", "sizes", "likes", "values"),
    [
        ("one_wild_rating.csv", (239, 30, 20), 159, "ratings"),
        ("wide_pivot.csv", (24, 6, 8), 16, "ratings"),
        ("wide_matrix.csv", (24, 6, 8), 16, "ratings"),
        ("wide_99.csv", (65, 8, 12), 33, "ratings"),
        ("adjacency.txt", (30, 6, 30), 30, "none"),
        ("baskets.csv", (13, 4, 5), 13, "none"),
        ("blocks_by_item.txt", (24, 6, 8), 16, "ratings"),
        ("time_second_clicks.csv", (24, 6, 8), 24, "none"),
        ("atomic.inter", (24, 6, 8), 16, "ratings"),
        ("user_rating.csv", (24, 6, 8), 16, "ratings"),
        ("reviews_with_vote.json", (24, 6, 8), 16, "ratings"),
        ("personalize_rating.csv", (24, 6, 8), 16, "ratings"),
        ("orders_blank_sku.csv", (24, 6, 8), 24, "counts"),
        ("event_ones.tsv", (24, 6, 8), 24, "none"),
        ("unnamed_last_column.csv", (4, 2, 3), 4, "counts"),
        ("household_times.csv", (24, 3, 14), 24, "counts"),
        ("session_clicks.csv", (24, 3, 14), 24, "none"),
        ("minus_one_unrated.csv", (24, 6, 8), 9, "ratings"),
        ("like_dislike.csv", (24, 6, 8), 16, "binary"),
        ("user_called_sum.csv", (3, 3, 2), 2, "ratings"),
        ("nbsp_id.csv", (3, 2, 2), 2, "ratings"),
    ],
)
def test_each_kind_is_read(name, sizes, likes, values):
    log = palate.read(LAYOUTS / name)
    assert (len(log), len(log.user_ids), len(log.item_ids)) == sizes
    assert (log.liked.sum(), log.scale.values) == (likes, values)


@pytest.mark.parametrize(
    ("name", "cause", "mend", "size"),
    [
        (
            "plays_named_rating.csv",
            "4.2% would be likes.*values='counts'",
            {"values": "counts"},
            24,
        ),
        ("wide_named.csv", "is wide.*layout='wide'.*item=1", {"layout": "wide", "item": 1}, 8),
        ("row_number_first.tsv", "row numbers.*user=", {"user": 2, "item": 5}, 24),
        ("plays_fourth.tsv", "'band b'.*left over.*user=", {"user": 1, "item": 2}, 24),
        ("listens.tsv", "'Band 12'.*left over.*item=", {"user": 1, "item": 6}, 24),
    ],
)
def test_a_refusal_names_the_cause_and_an_option_that_mends_it(name, cause, mend, size):
    with pytest.raises(palate.InputError, match=cause):
        palate.read(LAYOUTS / name)
    assert len(palate.read(LAYOUTS / name, **mend)) == size


def test_times_and_baskets_are_found():
    march = [datetime.datetime(2024, month, 1, tzinfo=datetime.UTC).timestamp() for month in (3, 4)]
    for name in ("compact_times.csv", "orders_blank_sku.csv"):
        times = palate.read(LAYOUTS / name).times
        assert march[0] < times.min() <= times.max() < march[1]
    homes, sessions = (
        palate.read(LAYOUTS / x) for x in ("household_times.csv", "session_clicks.csv")
    )
    assert len(set(homes.baskets)) == len(set(sessions.baskets)) == len(set(sessions.times)) == 3
    assert (roles(homes)["time"], sessions.reading.left_out) == (
        "transaction_timestamp",
        ["timeframe"],
    )


def test_what_was_understood_is_shown(run):
    path = LAYOUTS / "item_first.csv"
    described = palate.read(path).describe()
    assert "user: column '1', such as 'B00TEST000'" in described
    assert run("inspect", path).strip() == described
    assert "item: column '1'" in run("fit", path, "--user", "2", "--item", "1", "--model", "likes")
    assert "B00TEST" not in palate.load("model.palate").summary  # which outlives a user's erasure
    found = json.loads(run("inspect", LAYOUTS / "orders_blank_sku.csv", "--json"))
    assert found["left_out"] == ["Lineitem price", "Lineitem sku"]
    assert "--layout 'wide'" in run("inspect", LAYOUTS / "wide_named.csv", fails=True)


def test_text():
    assert 'Stop, "Hammer" Time' in palate.read(LAYOUTS / "quotes_after_comma.csv").items
    with pytest.raises(palate.InputError, match="line 4 is not UTF-8"):
        palate.read(LAYOUTS / "one_stray_byte.csv")


@pytest.mark.parametrize(
    ("lines", "item"),
    [
        ('a,12" Singles,5\nb,7" Singles,4', '12" Singles'),
        ('a, "x, y", 5\nb, z, 4', "x, y"),
        ('a,"Weird Al" Live,5\nb,z,4', '"Weird Al" Live'),
        ('"a","say \\"hi\\"",5\n"b","z",4', 'say "hi"'),
        ("a,7,5\n" + "b,8,4\n" * 300 + "c,007,3", "7"),
    ],
)
def test_irregular_files(lines, item, read):
    assert read(f"user,item,rating\n{lines}\n").items[0] == item


def test_a_quote_that_is_never_closed_swallows_no_rows(read):
    with pytest.raises(palate.InputError, match="line 3.*quote"):
        read('user,item\na,"x"\nb,"y\nc,z\n')


@settings(max_examples=40)
@given(
    st.lists(
        st.text('ab,;"|: \n\t', min_size=1).map("x{}x".format), min_size=1, max_size=6, unique=True
    ),
    st.sampled_from(",;\t"),
)
def test_valid_csv_comes_back_as_it_was_written(tmp_path_factory, items, separator):
    path = tmp_path_factory.getbasetemp() / "valid.csv"
    pd.DataFrame({"user": "ana", "item": items, "rating": 4}).to_csv(
        path, sep=separator, index=False
    )
    assert palate.read(path).items.tolist() == items


def test_a_git_lfs_pointer_is_refused(read):
    with pytest.raises(palate.InputError, match="never downloaded"):
        read("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n")


@pytest.mark.parametrize(("name", "likes"), [("times_40", 24), ("negative_confidence", 21)])
def test_a_matrix_of_weights_holds_no_ratings(name, likes):
    row, column, weight = pl.read_csv(LAYOUTS / f"matrix_{name}.csv").to_numpy().T
    for weights in (weight, np.sign(weight) * np.log1p(np.abs(weight) + np.arange(24) ** 3)):
        log = palate.read(scipy.sparse.coo_array((weights, (row, column))))
        assert log.liked.tolist() == (weight > 0).tolist() and log.liked.sum() == likes


def test_zeros_that_fill_a_grid_are_still_offered():
    rec = palate.Recommender(model="likes").fit(LAYOUTS / "zero_padded.csv")
    assert sorted(rec.recommend(1).items) == [11, 13, 16, 18]
    assert len(palate.read(LAYOUTS / "zero_padded.csv", values="binary")) == 48


def test_every_form_of_one_log_reads_alike(stars, read):
    expected, grid = (
        rows(palate.read(stars)),
        stars.pivot(index="user", columns="item", values="rating"),
    )
    blocks = (
        f"{item}:\n" + own[["user", "rating"]].to_csv(header=False, index=False)
        for item, own in stars.groupby("item")
    )
    padded = grid.fillna(0).stack().rename("rating").reset_index()
    for text in (
        grid.to_csv(),
        grid.T.to_csv(),
        grid.fillna(0).to_csv(),
        "".join(blocks),
        padded.to_csv(),
    ):
        assert rows(read(text)) == expected
    tuples = list(stars.itertuples(index=False, name=None))
    named = [namedtuple("Row", "item user rating")(item, user, x) for user, item, x in tuples]
    decimals = pl.DataFrame(stars.to_dict("list")).cast({"user": pl.Decimal(38, 0)})
    arrays = stars.to_numpy(), stars.to_numpy(float), stars.to_records(index=False)
    for source in (grid, tuples, iter(tuples), named, decimals, *arrays):
        assert rows(palate.read(source)) == expected
    assert rows(palate.read(grid.fillna(0).to_numpy())) == [
        (u - 100, i - 500, x) for u, i, x in expected
    ]


def test_decimal_ids_keep_every_digit():
    ids = pl.Series([decimal.Decimal(10**30 + 1), decimal.Decimal(2)])
    assert palate.read(pl.DataFrame({"user": ids, "item": 1})).users.tolist() == [10**30 + 1, 2]


def test_every_form_of_lists_reads_alike(stars, read):
    expected, lists = (
        rows(palate.read(stars, values="none")),
        stars.groupby("user").item.apply(list),
    )
    joined = lists.map(lambda items: " ".join(map(str, items)))
    for text in (
        "".join(f"{user} {items}\n" for user, items in joined.items()),
        "".join(f"{user}\t{items.replace(' ', ',')}\n" for user, items in joined.items()),
        lists.rename("items").to_csv(),
        lists.reset_index().to_json(orient="records", lines=True),
    ):
        assert rows(read(text)) == rows(read(text, layout="lists")) == expected
    assert rows(palate.read(lists.to_dict(), layout="lists")) == expected
    baskets = [(user - 100, item, 1) for user, item, _ in expected]
    assert (
        rows(read("\n".join(joined))) == rows(palate.read(list(lists), layout="baskets")) == baskets
    )
    assert rows(read("a,b\nc,d\n", layout="baskets")) == [
        (0, "a", 1),
        (0, "b", 1),
        (1, "c", 1),
        (1, "d", 1),
    ]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (["stamp", "user", "item"], "holds times, which are no users"),
        (["user", "stamp", "item"], "holds times, which are no items"),
        (["user", "rating", "date"], "holds stars"),
        (["user", "item", "kind", "rating"], "left over"),
    ],
)
def test_columns_that_make_no_sense_are_refused(columns, cause, stars, read):
    more = stars.assign(
        stamp=1_600_000_000 + stars.index * 77, date="2024-03-01", kind=stars.item // 3
    )
    with pytest.raises(palate.InputError, match=cause):
        read(more[columns].to_csv(header=False, index=False))


def test_a_log_that_would_lose_most_rows_is_refused(stars):
    gappy = stars.assign(user=stars.user.where(stars.index < 100))
    with pytest.raises(palate.InputError, match="'user' is blank in 300 of 400 rows.*user="):
        palate.read(gappy)
    assert len(palate.read(gappy, user="user")) == 100


def test_what_belongs_to_an_item_is_no_value_or_time(stars):
    log = palate.read(
        stars.assign(rating=None, size=stars.item**2 % 97, made="2024-03-01").dropna(axis=1)
    )
    assert log.scale.values == "none"
    added = [f"2024-03-{item % 20 + 10}" for item in stars.item]
    assert palate.read(stars.assign(added=added)).times is None
    assert palate.read(stars.assign(t_dat=added[::-1])).times is not None


@pytest.mark.parametrize(
    "options",
    [
        {"time_format": "%Y"},
        {"strengths": {"view": 2}},
        {"impressions": True},
        {"values": "counts"},
    ],
)
def test_an_option_that_needs_a_missing_column_is_refused(options, stars):
    with pytest.raises(palate.InputError, match=f"{next(iter(options))}=.* needs a column"):
        palate.read(stars[["user", "item"]], **options)


@pytest.mark.parametrize("options", [{"half_life": 60}, {"item_half_life": 60}, {"like_at": 4}])
def test_a_setting_that_needs_a_missing_column_is_refused(options, stars):
    with pytest.raises(palate.InputError, match="needs (times|values)"):
        palate.Recommender(**options).fit(stars[["user", "item"]])


def test_a_folder_of_csv_files_is_one_log(stars, tmp_path):
    for part in range(3):
        stars[part::3].to_csv(tmp_path / f"part-{part}.csv{'.gz' * bool(part)}", index=False)
    (tmp_path / "README.txt").write_text("About these files")
    (tmp_path / "part-3.csv").write_text("user,item,rating\n")
    assert rows(palate.read(tmp_path)) == rows(palate.read(stars))
    (tmp_path / "part-4.csv").write_text("item,user,rating\n1,2,3\n1,3,bad\n")
    with pytest.raises(palate.InputError, match="part-4.csv: line 3.*'bad'"):
        palate.read(tmp_path)
    (tmp_path / "part-4.csv").write_text("item,price\n1,2\n")
    with pytest.raises(palate.InputError, match="part-4.csv.*parts of one table"):
        palate.read(tmp_path)


def test_real_files_need_no_options(data):
    jokes = palate.read(data / "jester" / "jester-data-1.csv")
    assert np.array_equal(jokes.ratings, palate.datasets.jester(data).ratings)
    shopping = roles(palate.read(data / "grocery" / "transactions.parquet"))
    assert (shopping["user"], shopping["basket"]) == ("household_id", "basket_id")


@pytest.mark.parametrize(
    ("text", "values", "size"),
    [
        ("user,item,my_rating,shelf\n1,A,5,read\n1,B,1,read\n", "ratings", 2),
        ("user,item,quantity,source\n1,A,2,search\n1,B,1,click\n", "counts", 2),
        ("user,item,score,sentiment\n1,A,5,positive\n1,B,1,negative\n", "ratings", 2),
        ("user,title,rating,status\n1,Firefly,5,Canceled\n2,Lost,2,Ended\n", "ratings", 2),
        ("user,item,order_status\n1,A,wc-refunded\n2,B,partially refunded\n", "none", 1),
        (
            "user,item,liked\n" + "".join(f"{x // 6},{x % 6},{x % 2}\n" for x in range(36)),
            "binary",
            36,
        ),
        ("user,track\n1,[untitled]\n2,[REC] 2\n", "none", 2),
        ("0,1,2\n1,10,5\n1,11,4\n2,10,4\n", "ratings", 3),
        ('"user" "item" "rating"\n"1" 7 8 5\n"2" 7 9 4\n', "ratings", 2),
        ("% bipartite\n1 2 5\n1 3 4\n", "ratings", 2),
        ('user\titem\n1\t"Heroes\n2\tSong 2\n3\tSong 3\n', "none", 3),
    ],
)
def test_a_likeness_to_another_kind_misleads_nothing(text, values, size, read):
    log = read(text)
    assert (log.scale.values, len(log)) == (values, size)


def test_two_stray_quotes_swallow_no_rows(read):
    with pytest.raises(palate.InputError, match="line 2.*whole rows"):
        read('user\titem\n1\t"Heroes\n2\tSong\n3\tMix 12"\n4\tSong\n')


def test_pivots_as_pandas_makes_them(stars, read):
    expected, sides = rows(palate.read(stars)), {"index": "user", "columns": "item"}
    grid, margins = stars.pivot(**sides), stars.pivot_table("rating", **sides, margins=True)
    for source in (grid, margins, grid.rating.reset_index()):
        assert rows(palate.read(source)) == expected
    for text in (margins.to_csv(), grid.rating.reset_index().to_csv()):
        assert rows(read(text)) == expected
    by_user = {
        user: dict(zip(own.item, own.rating, strict=True)) for user, own in stars.groupby("user")
    }
    assert rows(palate.read(by_user)) == expected
    assert rows(palate.read(pd.DataFrame(by_user), layout="wide", item=1)) == expected
