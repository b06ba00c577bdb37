"""The signals' and the ranker's kernels, against dense formulas."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import palate
from palate.compute.sorting import largest
from palate.data.attributes import Records
from palate.data.catalogue import Catalogue
from palate.evaluate import baselines, evaluate_log
from palate.recommender import attribute_taste
from palate.recommender.ranking.network import surprise
from palate.recommender.signals.candidates import ELIGIBLE, GIVEN, REFERENCE
from palate.recommender.signals.content import Content
from palate.recommender.signals.links import Groups, Sums, follow
from palate.recommender.signals.regression import Regression
from palate.recommender.signals.timeline import ENTRY, Likes, Timelines
from palate.recommender.signals.trend import HALF_LIVES, Trend, knots_of


def dense(links, size):
    found = np.zeros((size, size))
    for item in range(size):
        items, values = links.row(item)
        found[item, items] = values
    return found


def likes_of(matrix, users):
    groups, items = matrix.nonzero()
    strengths, none = matrix[groups, items].astype(np.float32), np.zeros(len(items))
    return Likes(users[groups], items.astype(np.int32), strengths, none, none), np.diff(
        groups, prepend=-1
    ) > 0


@given(st.integers(0, 2000), st.integers(0, 70), st.sampled_from([2, 20, 999]), st.floats(0, 1))
def test_largest_is_a_stable_sort_of_the_positive(size, k, top, share):
    rng = np.random.default_rng(size)
    values = np.float32(rng.integers(top, size=size) * (rng.random(size) < share**3))
    order = np.argsort(-values, kind="stable")[:k]
    assert largest(values, k).tolist() == sorted(order[values[order] > 0])


def test_the_regression_is_a_ridge_of_each_item_on_the_others(rng):
    liked = rng.random((60, 9)) < 0.4
    entries = np.zeros(liked.sum(), ENTRY)
    entries["item"], entries["strength"] = liked.nonzero()[1], 1
    places, weights, scales = Regression.fit(
        Timelines(np.append(0, liked.sum(1).cumsum()), entries, 9)
    )
    targets = liked / (1 + liked.sum(axis=1, keepdims=True)) ** 0.25
    for item in range(9):
        others = np.delete(targets, item, axis=1)
        ridged = others.T @ others + 3 * (targets**2).sum() / 9 * np.eye(8)
        expected = np.insert(np.linalg.solve(ridged, others.T @ targets[:, item]), item, 0)
        assert_allclose((weights[:, places[item]] * scales)[places], expected, atol=scales.max())


def test_neighbours_are_a_normalised_gram_matrix(rng):
    liked = (rng.random((40, 12)) < 0.4) * rng.uniform(0.5, 1, (40, 12))
    liked[:, 0] = 1
    links = Groups(*likes_of(liked, np.arange(40, dtype=np.int32)), 12).links(0, 12, 10**6)
    scaled = (
        liked / np.sqrt(liked.sum(axis=1, keepdims=True)) * ((liked > 0).sum(axis=0) + 1) ** -0.45
    )
    gram = scaled.T @ scaled * (1 - np.eye(12))
    assert_allclose(dense(links, 12), gram, rtol=0.03)

    sums = Sums(
        np.zeros(12, np.int32),
        np.zeros(14, np.int32),
        np.full((1, 14, 4), 9, np.float32),
        np.zeros(1, int),
    )
    sums.slots[[3, 7]], sums.items[[1, 2]] = (1, 2), (3, 7)
    weights = rng.random((4, 3), np.float32)
    assert follow(links, np.int32([1, 2]), weights, sums, 0, 3) == 13
    expected = np.vstack([weights[:3, 1:] @ gram[[3, 7]], weights[3, 1:] @ np.sqrt(gram[[3, 7]])])
    assert_allclose(sums.lanes[0, sums.slots].T, expected, rtol=0.03)


def test_order_fades_with_the_visits_between_and_stays_within_a_user():
    visits = np.eye(5)[[0, 1, 2, 3, 4]]
    groups = Groups(*likes_of(visits, np.int32([0, 0, 0, 1, 1])), 5)
    expected = np.zeros((5, 5))
    expected[[0, 0, 1, 3], [1, 2, 2, 4]] = np.array([1, 0.6, 1, 1]) * 2**-0.9
    assert_allclose(dense(groups.links(1, 5, 1000), 5), expected, rtol=0.01)
    assert_allclose(dense(groups.links(-1, 5, 1000), 5), expected.T, rtol=0.01)


def test_live_trend_counts_are_those_of_a_recount(rng):
    entries = np.zeros(10_000, ENTRY)
    entries["item"], entries["strength"] = rng.integers(50, size=10_000), 1
    entries["time"] = 1 + np.arange(10_000)
    trend = Trend.fit(
        Timelines(np.arange(9001), entries[:9000], 50), knots_of(entries["time"][:9000])
    )
    for item, _, time, *_ in entries[9000:].tolist():
        trend.add(item, time)
    ages = (trend.knots[None] > entries["time"][:, None]).sum(axis=1)
    counts = [np.bincount(entries["item"], 0.5 ** (ages / half_life)) for half_life in HALF_LIVES]
    assert len(trend.knots) > 1100
    assert_allclose(trend.counts.T, counts)
    assert set(trend.rising) == set(np.argsort(-counts[-1])[:16])


def test_content_is_the_cosine_of_tf_idf():
    cells = {
        "title": ["Red tin", "red box, red", "blue box", "box"],
        "brand": ["x", "y", "x", None],
    }
    content = Content.fit(Catalogue.of([], Records([0, 1, 2, 3], cells), True).attributes, 4)
    has = np.array([[1, 1, 0, 0, 1, 0], [1, 0, 1, 0, 0, 1], [0, 0, 1, 1, 1, 0], [0, 0, 1, 0, 0, 0]])
    vectors = has * np.log(5 / (1 + has.sum(axis=0)))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    profile = vectors[0] + 2 * vectors[2]
    found = content.similarity(np.int32([0, 2]), np.float32([1, 2]), np.arange(4, dtype=np.int32))
    assert_allclose(found, vectors @ profile / np.linalg.norm(profile), rtol=1e-5)


def test_the_loss_is_three_softmaxes_and_its_gradient_is_right(rng):
    kinds = np.uint8([REFERENCE | ELIGIBLE] * 4 + [ELIGIBLE] * 2 + [GIVEN] * 3)
    gains, scores = np.float32([1, 0, 0, 0, 0.5, 0, 1, 0, 0]), rng.normal(size=9)

    def loss(scores):
        lists = {0.5: [[0, 1, 2, 3, 4, 5, 7, 8], [0, 1, 2, 3]], 0.1: [[6, 7, 8]]}
        return -sum(
            share * gains[own].sum() ** -0.75 * gains[own] @ log_softmax(scores[own])
            for share, some in lists.items()
            for own in some
        )

    found, slopes = surprise(np.float32(scores), gains, kinds, np.array([0, 9]))
    assert found[0] == pytest.approx(loss(scores), rel=1e-5)
    assert_allclose(
        slopes,
        [(loss(scores + 1e-6 * step) - loss(scores)) / 1e-6 for step in np.eye(9)],
        atol=1e-4,
    )


def test_the_als_baseline_folds_in_by_weighted_ridge_regression(rng):
    liked, factors = np.float32(rng.random((3, 30)) < 0.3), rng.standard_normal((30, 4), np.float32)
    found = baselines.fold_in(scipy.sparse.csr_array(liked), factors)
    for row, weights in zip(liked, found, strict=True):
        weighted = factors.T * (1 + 2 * row)
        assert_allclose(
            weights, np.linalg.solve(weighted @ factors + 10 * np.eye(4), weighted @ row), atol=1e-4
        )


def test_a_taste_for_attributes_is_an_average_of_gaussian_processes(rng):
    features, answers, noise = rng.normal(size=(8, 3)), rng.normal(size=8), 0.3
    kernel, means, likelihoods = features @ features.T, [], []
    for strength in attribute_taste._STRENGTHS:
        covariance = noise * (strength * kernel + np.eye(8))
        means.append(noise * strength * kernel @ np.linalg.solve(covariance, answers))
        likelihoods.append(scipy.stats.multivariate_normal(cov=covariance).pdf(answers))
    found = kernel @ attribute_taste.regression_weights(kernel, answers, noise)
    assert np.allclose(found, np.average(means, axis=0, weights=likelihoods))


def test_a_signal_of_ones_own_finds_what_the_log_alone_cannot(rng, tmp_path):
    """Each user likes a few chapters of one book, and the books are too many to learn from so few."""
    books = rng.integers(600, size=500)
    likes = [
        (user, 8 * book + at) for user, book in enumerate(books) for at in rng.choice(8, 5, False)
    ]
    log = dict(zip(("user", "item"), zip(*likes, strict=True), strict=True))
    seen = []

    class ByBook(palate.factor.Hybrid):
        def signal(self, likes, ids):
            seen.append(len(likes.items))
            return np.equal.outer(np.array(ids) // 8, np.array(ids) // 8)

    rec = palate.Recommender(model=ByBook()).fit(log)
    assert min(seen) < max(seen) == 2500
    worth = rec.signals["known"]
    assert max(worth, key=worth.get) == "custom"
    assert "Your own signal was kept" in rec.summary
    report = evaluate_log(log, model=ByBook(), policies=["greedy"], protocols=["warm-ranking"])
    assert "The like model is ByBook" in repr(report)
    ours, default = (report["warm_ranking"].rows[name] for name in ("greedy", "the default model"))
    gap = ours["NDCG@10"].mean - default["NDCG@10"].mean
    assert gap > 0 and f"the default model's is {gap:+.4f}" in repr(report)
    rec.save(tmp_path / "model")
    for own in (rec, palate.load(tmp_path / "model", model=ByBook())):
        for item in rec.items[:40:8]:
            own.observe(f"fan of {item}", item, 1)
            assert {other // 8 for other in own.recommend(f"fan of {item}", 4)} == {item // 8}


@pytest.mark.parametrize(
    "table", [None, np.ones((2, 2)), -np.ones((120, 120)), np.full((120, 120), np.nan)]
)
def test_a_signal_that_is_no_table_of_items_is_refused(world, table):
    model = type("Wrong", (palate.factor.Hybrid,), {"signal": lambda *_: table})()
    with pytest.raises(palate.InputError, match="a signal must"):
        palate.Recommender(model=model).fit(world.log)
