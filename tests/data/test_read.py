import functools
import gzip
import http.server
import shutil
import threading
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from log_rows import rows

import palate
from palate.data.reading import files

INPUTS = Path(__file__).parent / "inputs"
GOOD = sorted(path.name for path in INPUTS.iterdir() if not path.name.startswith("refuse"))
CLEAN = sorted(
    (user, item, float(rating))
    for line in (INPUTS / "clean.csv").read_text("utf-8").splitlines()[1:]
    for user, item, rating in [line.split(",")]
)


@pytest.mark.parametrize("name", GOOD)
def test_every_spelling_reads_as_the_clean_file(name):
    assert rows(palate.read(INPUTS / name)) == CLEAN


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("refuse-word-for-rating.csv", "line 6.*'good'"),
        ("refuse-header-only.csv", "no rows"),
        ("refuse-two-rating-columns.csv", "'rating', 'score'.*rating="),
        ("missing.csv", "no such file"),
    ],
)
def test_refusals_name_their_cause(name, message):
    with pytest.raises(palate.InputError, match=message):
        palate.read(INPUTS / name)


@pytest.mark.parametrize("form", ["parquet", "excel", "ndjson", "json"])
def test_other_formats(form, tmp_path):
    frame = pl.DataFrame(CLEAN, schema=["user", "item", "rating"], orient="row")
    getattr(frame, f"write_{form}")(tmp_path / "log.xlsx")
    assert rows(palate.read(tmp_path / "log.xlsx")) == CLEAN


def test_frames_and_matrices():
    frame = pd.DataFrame(CLEAN, columns=["userId", "movieId", "rating"])
    for source in (
        frame,
        frame.astype({"userId": "category"}),
        pl.DataFrame(frame.to_dict("list")).lazy(),
    ):
        assert rows(palate.read(source)) == CLEAN
    matrix = scipy.sparse.csr_array([[5.0, 0, 3], [0, 4, 0]])
    assert rows(palate.read(matrix)) == [(0, 0, 5), (0, 2, 3), (1, 1, 4)]


def test_ids_are_integers_only_if_all_are_plain(read):
    log = read(f"user,item\n7,7\n{2**63},007\n")
    assert log.users.tolist() == [7, 2**63]
    assert log.items.tolist() == ["7", "007"]


def test_a_frame_keeps_its_id_types_and_merges_equal_ids():
    ids = [7, "007", uuid.UUID(int=5), 2**63, "7"]
    log = palate.read(pd.DataFrame({"user": "ana", "item": ids}))
    assert log.item_ids.ids == ids[:4]


def test_blank_ids_and_values_are_dropped_and_counted(read):
    log = read("user,item,rating\n,a,5\n  ,b,4\nana,,3\nana,a,\nana,b,2\n")
    assert rows(log) == [("ana", "b", 2)]
    assert log.dropped == {"with no user": 2, "with no item": 1, "with no rating": 1}


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_values_must_be_finite(value, read):
    with pytest.raises(palate.InputError, match="line 3.*finite"):
        read(f"user,item,rating\na,x,1\nb,x,{value}\n")
    with pytest.raises(palate.InputError, match="row 2.*finite"):
        palate.read(pd.DataFrame({"user": [1, 2], "item": 1, "rating": [1, float(value)]}))


def test_a_pair_keeps_its_strongest_event(read):
    text = (
        "visitorid,event,itemid\na,view,x\na,transaction,x\na,view,x\nb,Add to cart,x\nb,wish,y\n"
    )
    with pytest.raises(palate.InputError, match="line 6.*'wish'.*strengths="):
        read(text)
    assert rows(read(text, strengths={"wish": 1.5})) == [
        ("a", "x", 4),
        ("b", "x", 2),
        ("b", "y", 1.5),
    ]


def test_counts_add_up_and_may_have_thousands(read):
    assert rows(read('user,item,plays\na,x,"1,200"\na,x,5\n')) == [("a", "x", 1205)]


def test_small_numbers_under_an_unknown_header_are_refused(read):
    text = "user,item,n\na,x,1\nb,x,5\nc,x,2\n"
    with pytest.raises(palate.InputError, match="values="):
        read(text)
    assert read(text, values="counts").liked.all()


@pytest.mark.parametrize(
    ("ratings", "liked"),
    [
        ([1, 2, 3, 4, 5], [4, 5]),
        ([0.5, 3.5, 4, 4.5], [4, 4.5]),
        ([1, 5, 7, 8, 10], [8, 10]),
        ([10, 60, 85, 100], [85, 100]),
        ([-9.5, -1, 0, 0.5, 9], [0.5, 9]),
        ([0, 1], [1]),
        ([-1, 1], [1]),
    ],
)
def test_the_like_threshold_comes_from_the_scale(ratings, liked):
    log = palate.read({"user": range(len(ratings)), "item": [1] * len(ratings), "rating": ratings})
    assert log.ratings[log.liked].tolist() == liked


def test_dates(read):
    text = "user,item,rating,date\na,x,1,{}\na,x,5,{}\n"
    assert rows(read(text.format("02/03/2024", "25/02/2024"))) == [("a", "x", 1)]
    assert read(text.format("1970-01-02T00:00:00+01:00", "1970-01-01")).times.tolist() == [82800]
    with pytest.raises(palate.InputError, match="day first or month first"):
        read(text.format("02/03/2024", "03/02/2024"))
    assert len(read(text.format("02/03/2024", "03/02/2024"), time="none")) == 1


def test_line_numbers_allow_for_blank_lines_and_quoted_breaks(read):
    with pytest.raises(palate.InputError, match="line 6"):
        read('user,item,rating,review\n\na,x,1,"two\nlines"\n\nb,x,bad,\n')
    with pytest.raises(palate.InputError, match="line 3.*past the last"):
        read("user,item,rating\na,x,1\nb,x,4,5\nc,x,1\n")


def test_damaged_and_oversized_files_are_refused(tmp_path, monkeypatch):
    packed = gzip.compress(b"user,item\n" + b"a,b\n" * 1000)
    (tmp_path / "cut.gz").write_bytes(packed[:30])
    with pytest.raises(palate.InputError, match="cut short"):
        palate.read(tmp_path / "cut.gz")
    (tmp_path / "big.gz").write_bytes(packed)
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(palate.InputError, match="limit"):
        palate.read(tmp_path / "big.gz")


@given(
    st.lists(
        st.sampled_from([*'a1,;\t"\n\r {}:', "user", "item", "rating", "::", "4.5"]), max_size=40
    )
)
def test_any_text_reads_or_is_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("".join(pieces))
    try:
        assert np.isfinite(palate.read(path).ratings).all()
    except palate.InputError as error:
        assert "fuzz.csv" in str(error)


def test_download_is_cached_and_checked(tmp_path):
    with zipfile.ZipFile(tmp_path / "ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "1::10::5::9\n2::10::3::9\n2::11::4::9\n")
        archive.writestr("ml-1m/movies.dat", "10::Café (1999)::Drama|War\n".encode("latin-1"))
    with zipfile.ZipFile(tmp_path / "jester_dataset_1_1.zip", "w") as archive:
        archive.writestr("jester-data-1.csv", "1,-7.5,99\n2,3,8.5\n")
    (tmp_path / "ml-10m.zip").write_text("<html>moved</html>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"url": f"http://127.0.0.1:{server.server_port}", "cache": tmp_path / "cache"}
        palate.datasets.movielens("1m", **options)
        assert rows(palate.datasets.jester(**options)) == [(1, 1, -7.5), (2, 1, 3), (2, 2, 8.5)]
        for release, message in (("10m", "did not send a zip"), ("20m", "cannot download")):
            with pytest.raises(palate.InputError, match=message):
                palate.datasets.movielens(release, **options)
        server.shutdown()
    rec = palate.Recommender().fit(palate.datasets.movielens("1m", **options))
    assert rec.attributes(10) == {"title": "Café (1999)", "genres": ["Drama", "War"], "year": 1999}


def test_real_files(data):
    books = palate.read(data / "book-crossing" / "BX-Book-Ratings.quoted-slice.csv")
    assert (books.items[0], books.scale.zero_is_unrated, books.scale.like_at) == (
        "0739432540",
        True,
        8,
    )
    plays = palate.read(data / "lastfm-2k" / "user_artists.dat")
    assert (len(plays), plays.scale.values) == (92_834, "counts")
    films = palate.datasets.movielens("100k", data)
    assert (len(films), films.item_table.cells["title"][0]) == (100_000, "Toy Story (1995)")


def test_a_count_that_ends_in_a_zero_is_still_a_like():
    assert palate.read({"user": [1, 1], "item": [1, 1], "clicks": [5, 0]}).liked.tolist() == [True]


def test_totals_of_impressions_and_clicks_are_rates(read):
    log = read("user,item,impressions,clicks\na,x,100,1\na,x,300,7\nb,y,2,2\n")
    assert (rows(log), log.weights.tolist()) == ([("a", "x", 0.02), ("b", "y", 1)], [400, 2])


def test_other_columns_do_not_pass_for_values():
    frame = pd.DataFrame({"user": [1, 2], "item": [1, 2], "event": ["view", "purchase"]})
    for extra in ({"converted": [0, 1]}, {"rating": [None, 5]}):
        assert palate.read(frame.assign(**extra)).scale.values == "events"
    assert palate.read(frame[["user", "item"]].assign(discount=[0.1, 0.2])).scale.values == "none"
    with pytest.raises(palate.InputError, match="values="):
        palate.read(frame[["user", "item"]].assign(margin=[0.1, 0.2]))


def test_a_folder_of_parquet_files_is_one_log(tmp_path):
    for event, users in (("view", [1, 2]), ("purchase", [2.0, None])):
        (tmp_path / f"event={event}").mkdir()
        pl.DataFrame({"user": users, "item": "x"}).write_parquet(
            tmp_path / f"event={event}/0.parquet"
        )
    log = palate.read(tmp_path)
    assert dict(zip(log.users, log.ratings, strict=True)) == {1: 1, 2: 4}
    pl.DataFrame({"item": ["x"], "price": [3]}).write_parquet(tmp_path / "items.parquet")
    with pytest.raises(palate.InputError, match="items.parquet.*parts of one table"):
        palate.read(tmp_path)


def test_only_folders_below_the_log_are_columns_and_they_are_text(tmp_path):
    for item in ("007", "7"):
        (folder := tmp_path / "user=9" / "log" / f"item={item}").mkdir(parents=True)
        pl.DataFrame({"user": [1, 2]}).write_parquet(folder / "0.parquet.gzip")
    log = palate.read(folder.parent)
    assert (log.users.tolist(), log.items.tolist()) == ([1, 2, 1, 2], ["007", "007", "7", "7"])
    pl.DataFrame({"user": ["1"]}).write_parquet(folder / "1.parquet")
    with pytest.raises(palate.InputError, match="'user' holds text, but numbers"):
        palate.read(folder.parent)


def test_a_movielens_release_is_never_taken_for_another(tmp_path):
    def release(folder, user, *more):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "ratings.dat").write_text(f"{user}::1::5::9\n{user}::2::3::9\n")
        for name in more:
            (tmp_path / folder / name).write_text("1::F::20::3::00000\n")

    release("all/ml-1m", 1, "users.dat")
    release("renamed", 1, "users.dat")
    shutil.make_archive(tmp_path / "download", "zip", tmp_path / "all")
    for place in ("all", "all/ml-1m", "renamed", "download.zip"):
        assert palate.datasets.movielens("1m", tmp_path / place).users[0] == 1
        for other in ("10m", "100k", "latest"):
            with pytest.raises(palate.InputError, match=f"is not ml-{other}"):
                palate.datasets.movielens(other, tmp_path / place)
    release("all/ml-10M100K", 10)
    assert [palate.datasets.movielens(r, tmp_path / "all").users[0] for r in ("1m", "10m")] == [
        1,
        10,
    ]


def test_an_analytics_export(tmp_path):
    (tmp_path / "log.csv").write_text(
        "event_name,user_id,user_pseudo_id,item_id\n"
        "page_view,,v1,(not set)\nview_item,,v1,A\nbegin_checkout,ana,v2,B\n"
        "refund,ana,v2,B\nzoom,ana,v2,A\nlike,ana,v2,A\nview_item_list,bo,v3,C\nTotal,7,,\n"
    )
    with pytest.raises(palate.InputError, match="'zoom'.*strengths="):
        palate.read(tmp_path / "log.csv")
    log = palate.read(tmp_path / "log.csv", strengths={"zoom": None, "like": None})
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
