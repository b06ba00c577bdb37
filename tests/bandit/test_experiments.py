"""The default in the workflows of real experiments."""

import collections

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import palate
from palate.contextual import recipes, trials

RATES, START = {"a": 0.03, "b": 0.05}, 1.7e9


def rates_of(bandit, context=None):
    return [mean for mean, _ in bandit.predict(context).values()]


def clicks_for(choices, rng, rates=RATES):
    return rng.random(len(choices)) < [rates[choice.arm] for choice in choices]


def stream(bandit, reward, steps, context=lambda step: None, **options):
    arms = []
    for step in range(steps):
        choice = bandit.choose(context(step), **options)
        bandit.observe(choice, reward(step, choice.arm))
        arms.append(choice.arm)
    return arms


@pytest.mark.parametrize("model", ["hierarchical", "linear"])
@pytest.mark.parametrize("at_once", [True, False])
def test_a_batch_with_only_its_clicks_reported(model, at_once, rng):
    bandit, contexts = palate.Bandit(RATES.keys(), model=model), rng.normal(size=(10_000, 3))
    choices = (
        bandit.choose(contexts, time=START)
        if at_once
        else [bandit.choose(x, time=START + at / 10) for at, x in enumerate(contexts)]
    )
    for at in np.flatnonzero(clicks_for(choices, rng)):
        bandit.observe(choices[at], 1, time=START + 1200)
    assert_allclose(rates_of(bandit, [0, 0, 0]), [0.03, 0.05], atol=0.009)
    bandit.choose([0, 0, 0], time=START + 9000)
    assert_allclose(rates_of(bandit, [0, 0, 0]), [0.03, 0.05], atol=0.009)


@pytest.mark.parametrize("model", ["hierarchical", "filter"])
def test_fit_uses_every_row_in_any_order(model, rng, monkeypatch):
    monkeypatch.setattr(trials, "MOST_KEPT", 8000)
    contexts, arms = rng.normal(size=(60_000, 2)), rng.choice(["a", "b"], 60_000)
    clicks = rng.random(60_000) < np.where(arms == "a", 0.03, 0.05)
    for order in (np.argsort(clicks), np.argsort(~clicks), np.argsort(arms)):
        bandit = palate.Bandit(["a", "b"], model=model).fit(
            contexts[order], arms[order], clicks[order]
        )
        (a, a_std), (b, _) = bandit.predict([0, 0]).values()
        assert_allclose(
            [a, b],
            [clicks[arms == arm].mean() for arm in "ab"],
            atol=0.002 if model != "filter" else 0.008,
        )
        assert model == "filter" or a_std == pytest.approx((0.03 * 0.97 / 30_000) ** 0.5, rel=0.2)


def test_the_order_of_rewards_does_not_matter(rng):
    contexts, luck, found = rng.normal(size=(5000, 2)), rng.random(5000), []
    for sign in (1, -1):
        bandit = palate.Bandit(RATES.keys())
        choices = bandit.choose(contexts, time=START)
        clicks = luck < [RATES[choice.arm] for choice in choices]
        for at in np.argsort(sign * clicks.astype(int), kind="stable"):
            bandit.observe(choices[at], clicks[at], time=START + 5)
        found.append(rates_of(bandit, [0, 0]))
    assert_allclose(*found, rtol=1e-6)


@pytest.mark.parametrize("misses_told", [0, 0.002, 0.5, 1])
def test_late_clicks_give_true_rates_however_many_misses_are_told(misses_told, rng):
    bandit, due, rates = (
        palate.Bandit(["a", "b"]),
        collections.defaultdict(list),
        {"a": 0.1, "b": 0.2},
    )
    arms = []
    for second in range(3000):  # all within the first wait
        for choice, click in due.pop(second, ()):
            bandit.observe(choice, click, time=START + second)
        arms.append((choice := bandit.choose(time=START + second)).arm)
        if (click := rng.random() < rates[choice.arm]) or rng.random() < misses_told:
            due[second + 1 + int(rng.exponential(200))].append((choice, click))
    assert bandit.predict()["b"][0] == pytest.approx(0.2, abs=0.035)
    assert arms[-1000:].count("b") > 800


def test_late_ratings_are_not_taken_for_zeros(rng):
    bandit, queue = palate.Bandit(["a", "b"]), collections.deque()
    for second in range(1500):
        queue.append(bandit.choose(time=START + second))
        if len(queue) > 100:
            choice = queue.popleft()
            bandit.observe(choice, rng.normal(100 + (choice.arm == "b")), time=START + second)
    assert bandit.predict()["b"][0] == pytest.approx(101, abs=0.3)


def test_every_arm_with_features_learns_its_own_quality(rng):
    bandit, news = palate.Bandit(), {"section": "news"}
    for story in range(100):
        stream(bandit, lambda *_: rng.random() < 0.05, 10, arms={story: news})
    rates = {"dull": 0.02, "good": 0.2}
    arms = stream(
        bandit, lambda _, arm: rng.random() < rates[arm], 1500, arms=dict.fromkeys(rates, news)
    )
    assert arms[-500:].count("good") > 450


@pytest.mark.parametrize("strays", [[10], [300, 900]])
@pytest.mark.parametrize("model", ["hierarchical", "filter"])
def test_stray_rewards_do_not_unseat_the_best_arm(strays, model, rng):
    bandit, rates, arms = palate.Bandit(["a", "b"], model=model), {"a": 0.1, "b": 0.4}, []
    for step in range(2000):
        arms.append((choice := bandit.choose(arms=["a"] if step in strays else None)).arm)
        bandit.observe(choice, 1e6 if step in strays else rng.random() < rates[choice.arm])
    assert arms[-1000:].count("b") > 950
    assert bandit.predict()["b"][0] == pytest.approx(0.4, abs=0.05)


def test_a_first_batch_is_random_and_says_so():
    choices = palate.Bandit(range(4)).choose([{}] * 4000)
    arms = np.array([choice.arm for choice in choices])
    assert_allclose(np.bincount(arms) / 4000, 0.25, atol=0.03)
    assert (arms[4:] == arms[:-4]).mean() < 0.3
    assert_allclose([choice.propensity for choice in choices[:20]], 0.25, atol=1e-4)


@pytest.mark.parametrize("k", [1, 3])
def test_propensities_are_the_frequencies(k, rng):
    arms = rng.choice(4, 600, p=[0.7, 0.2, 0.07, 0.03])
    bandit = palate.Bandit(range(4)).fit([{}] * 600, arms, rng.random(600) < 0.1)
    ranks = [bandit.rank(k=k) for _ in range(3000)]
    assert all(len({choice.arm for choice in rank}) == k for rank in ranks)
    for slot in range(k):
        counts = collections.Counter(rank[slot].arm for rank in ranks)
        for arm, choice in {rank[slot].arm: rank[slot] for rank in ranks}.items():
            assert choice.propensity == pytest.approx(counts[arm] / 3000, abs=0.03)


@pytest.mark.parametrize("model", ["hierarchical", "filter"])
def test_rotating_arms_cost_little_and_are_never_refused(model, rng, tmp_path):
    bandit, contexts = palate.Bandit(model=model), rng.normal(size=(2000, 256))
    for step, context in enumerate(contexts):
        bandit.observe(bandit.choose(context, arms=[step, step + 1]), rng.random() < 0.3)
    bandit.save(tmp_path / "bandit")
    assert (tmp_path / "bandit").stat().st_size < 40e6


def test_an_empty_context_suits_any_form(rng):
    bandit = palate.Bandit(["a", "b"])
    bandit.observe(bandit.rank(k=2), [1, 0])
    stream(
        bandit, lambda step, arm: (step % 2 == 0) == (arm == "a"), 200, lambda step: [step % 2, 5.0]
    )
    assert [bandit.choose([x, 5.0]).arm for x in (0, 1)] == ["a", "b"]
    assert 0.2 < bandit.predict({})["a"][0] < 0.8


def test_a_swap_is_followed_and_a_quiet_night_is_not_one(rng):
    swapping, dimming = (
        stream(
            palate.Bandit(range(2)),
            lambda step, arm, r=rates: rng.random() < r[step >= 6000][arm],
            12_000,
        )
        for rates in ([[0.1, 0.2], [0.2, 0.1]], [[0.1, 0.2], [0.05, 0.1]])
    )
    assert np.mean(swapping[5000:6000]) > 0.9 > 0.1 > np.mean(swapping[8000:])
    assert np.mean(dimming[8000:]) > 0.85


def test_revenue_is_a_chance_times_an_amount(rng):
    arms, rates, means = (
        rng.integers(3, size=60_000),
        np.array([0.04, 0.03, 0.03]),
        np.array([15, 35, 20]),
    )
    amounts = means[arms] * rng.lognormal(-0.72, 1.2, 60_000) * (rng.random(60_000) < rates[arms])
    bandit = palate.Bandit(range(3)).fit([{}] * 60_000, arms, amounts)
    assert_allclose(rates_of(bandit), rates * means, rtol=0.15)


def test_an_arm_with_a_longer_tail_is_credited_with_it(rng):
    arms = rng.integers(2, size=20_000)
    amounts = np.where(arms, rng.lognormal(1.5, 1.6, 20_000), rng.lognormal(2.2, 0.3, 20_000))
    bandit = palate.Bandit(range(2)).fit([{}] * 20_000, arms, amounts)
    assert_allclose(rates_of(bandit), [amounts[arms == arm].mean() for arm in (0, 1)], rtol=0.1)


def test_new_keys_and_first_purchases_after_rows_are_dropped(rng, monkeypatch):
    monkeypatch.setattr(trials, "MOST_KEPT", 2000)
    bandit, arms = palate.Bandit(RATES.keys()), rng.choice(["a", "b"], 40_000)
    bandit.fit(
        [{"x": x} for x in rng.normal(size=40_000)],
        arms,
        rng.random(40_000) < np.where(arms == "a", 0.03, 0.05),
    )
    before = bandit.predict({"x": 0.0})
    bandit.fit([{"x": 0.0, "new": "key"}] * 9, ["b"] * 9, [0, 0, 0, 0, 0, 0, 1.5, 0.5, 1.1])
    for arm, (mean, std) in bandit.predict({"x": 0.0}).items():
        assert mean == pytest.approx(before[arm][0], rel=0.1) and std < 2 * before[arm][1]


def test_mcmc_beats_the_commonest_class(rng):
    contexts = rng.normal(size=(500, 2))
    labels = np.where(contexts[:, 0] > 0.7, 1, 0)
    bandit = palate.Bandit(range(5), model=recipes.MCMC(samples=60, memory=96))
    arms = stream(bandit, lambda step, arm: arm == labels[step], 500, contexts.__getitem__)
    assert np.mean(arms[200:] == labels[200:]) > 0.9


VISITORS = {
    "device": ["phone", None, "desk", "desk"],
    "age": [31, 45, None, 20],
    "member": [True, False, True, None],
}


@pytest.mark.parametrize(
    "form",
    [
        pl.DataFrame,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pl.DataFrame(columns).cast(
            {"device": pl.Categorical, "age": pl.Decimal(5, 1)}
        ),
        lambda columns: list(pd.DataFrame(columns).itertuples()),
        lambda columns: [row for _, row in pd.DataFrame(columns).iterrows()],
    ],
)
def test_frames_their_rows_and_blanks_mean_what_dicts_do(form, rng):
    dicts = pl.DataFrame(VISITORS).to_dicts()
    bandit = palate.Bandit(["a", "b"]).fit(
        dicts * 50, rng.choice(["a", "b"], 200), rng.normal([1, 2, 3, 4] * 50)
    )
    one_by_one = [list(bandit.predict(row).values()) for row in dicts]
    assert_allclose([list(guess.values()) for guess in bandit.predict(form(VISITORS))], one_by_one)
    if isinstance(rows := form(VISITORS), list):
        assert_allclose([list(bandit.predict(row).values()) for row in rows], one_by_one)
    assert len(bandit.choose(form(VISITORS))) == 4


def test_a_blank_number_counts_as_the_average(rng):
    years = rng.normal(2000, 5, 500)
    contexts = [{"year": year if at % 5 else None} for at, year in enumerate(years)]
    bandit = palate.Bandit(["a"]).fit(contexts, ["a"] * 500, years - 2000)
    assert_allclose(
        [rates_of(bandit, {"year": year})[0] for year in (None, 2005)], [0, 5], atol=0.7
    )


def test_a_batch_of_rewards_is_taken_whole_or_not_at_all():
    bandit = palate.Bandit(["a", "b"])
    first, second, third = bandit.choose([{}] * 3)
    for decisions, rewards, message in (
        ([first, "never"], [1, 1], "unknown"),
        ([first, first], [1, 0], "two rewards"),
        ([first, second], [1], "as many rewards"),
        ([first, second], [1, np.nan], "reward 2"),
    ):
        with pytest.raises(palate.InputError, match=message):
            bandit.observe(decisions, rewards)
    assert bandit.waiting == 3
    assert bandit.observe([first, second.id, first], pl.Series([1, 0, 1])) == [True, True, False]
    assert bandit.observe(pd.Series([first.id, third.id]), 1) == [False, True]


def test_rewards_add_up_within_the_wait():
    bandit = palate.Bandit(["a"], wait=60)
    choices = bandit.choose([{}] * 200, time=START)
    bandit.observe(choices, 10.0, time=START + 1)
    assert rates_of(bandit) == pytest.approx([10], rel=0.01)
    bandit.observe(choices * 2, 1.25, add=True, time=START + 2)
    assert bandit.observe(choices[0], 12.5, time=START + 2) is False
    assert rates_of(bandit) == pytest.approx([12.5], rel=0.01)
    with pytest.raises(palate.LateReward):
        bandit.observe(choices[0], 1, add=True, time=START + 61)


def test_a_slot_is_no_merit_of_the_arm_in_it(rng):
    bandit, rates = palate.Bandit(range(4)), [0.2, 0.24, 0.3, 0.1]
    for _ in range(4000):
        rank = bandit.rank(k=3)
        bandit.observe(
            rank, [rng.random() < rates[one.arm] / (1 + slot) for slot, one in enumerate(rank)]
        )
    assert bandit.rank(k=9)[0].arm == 2
    for (mean, std), rate in zip(bandit.predict().values(), rates, strict=True):
        assert abs(mean - rate) < 3 * std < 0.15


def test_a_user_keeps_their_arm_while_it_waits(tmp_path):
    bandit = palate.Bandit(range(20), wait=60)
    first = bandit.choose(user="ana", time=START)
    bandit.save(tmp_path / "bandit")
    bandit = palate.load(tmp_path / "bandit")
    batch = bandit.choose([{}] * 4, user=["bo", "ana", "bo", None], time=START + 1)
    again = bandit.choose(user="ana", id="mine", time=START + 2)
    assert (batch[1].id, batch[1].arm, batch[2].id, again.arm) == (
        first.id,
        first.arm,
        batch[0].id,
        first.arm,
    )
    assert (bandit.waiting, again.propensity) == (3, 1)
    assert [bandit.observe(id, 1, time=START + 3) for id in ("mine", first.id)] == [True, False]
    assert bandit.choose(user="ana", time=START + 4).id != first.id
    assert bandit.choose(user="bo", time=START + 62).id != batch[0].id
    gone = bandit.choose(user="cy", time=START + 63).arm
    bandit.remove_arm(gone)
    assert bandit.choose(user="cy", time=START + 64).arm != gone


@pytest.mark.parametrize("model", ["hierarchical", "filter"])
def test_forgetting_a_user_leaves_nothing_of_theirs(model, rng, tmp_path):
    bandit = palate.Bandit(["a", "b"], model=model)
    stream(bandit, lambda *_: rng.random() < 0.1, 300, lambda _: {"x": rng.normal()})
    before, hers = rates_of(bandit, {"x": 0.0}), {"x": 1234.5678, "email": "ana@example.org"}
    stream(bandit, lambda *_: 1, 40, lambda _: hers, user="ana-1")
    waiting = bandit.choose(hers, user="ana-1", id="ana-order")
    bandit.forget("ana-1")
    bandit.save(tmp_path / "bandit")
    data = (tmp_path / "bandit").read_bytes()
    assert not any(part in data for part in (b"ana-", b"ana@", np.float64(1234.5678).tobytes()))
    assert (bandit.waiting, bandit.report().decisions) == (0, 300)
    assert_allclose(rates_of(bandit, {"x": 0.0}), before, atol=0.03)
    with pytest.raises(palate.InputError, match="unknown"):
        bandit.observe(waiting, 1)


def test_long_runs_keep_a_bounded_table_and_know_old_retries(rng, monkeypatch):
    monkeypatch.setattr(trials, "_KEPT_CELLS", 1)
    bandit = palate.Bandit(RATES.keys())
    slow = bandit.choose(user="ana")
    stream(bandit, lambda step, arm: step % 20 == 0, 3000)
    assert bandit.observe(slow, 1)
    stream(bandit, lambda step, arm: step % 20 == 0, 6000)
    assert bandit._state.trials.size < 3500 and bandit.observe(slow, 1) is False
    assert (bandit.report().decisions, bandit.report().reward) == (9001, 451 / 9001)


def test_clicks_that_trickle_in_after_a_batch(rng):
    bandit = palate.Bandit(RATES.keys(), wait=86_400)
    choices = bandit.choose([{}] * 10_000, time=START)
    clicked = rng.permutation(np.flatnonzero(clicks_for(choices, rng)))
    for at, delay in zip(clicked, np.sort(rng.exponential(3600, len(clicked))), strict=True):
        bandit.observe(choices[at], 1, time=START + delay)
        found = rates_of(bandit)
    assert_allclose(found, [0.03, 0.05], atol=0.01)


def test_a_straggler_says_nothing_about_a_younger_batch(rng):
    bandit = palate.Bandit(RATES.keys(), wait=3 * 86_400)
    choices = bandit.choose([{}] * 20_000, time=START)
    straggler, *clicked = (choices[at] for at in np.flatnonzero(clicks_for(choices, rng)))
    bandit.observe(clicked, 1, time=START)
    bandit.choose([{}] * 20_000, time=START + 86_400)
    bandit.observe(straggler, 1, time=START + 86_401)
    assert_allclose(rates_of(bandit), [0.03, 0.05], atol=0.007)


def test_the_order_of_a_batch_is_no_change_in_time(rng):
    bandit = palate.Bandit(["a"])
    clicks = rng.random(20_000) < np.repeat([0.05, 0.005], [17_000, 3000])
    bandit.observe(bandit.choose([{}] * 20_000), clicks)
    assert rates_of(bandit) == pytest.approx([clicks.mean()], rel=0.02)


def test_misses_and_clicks_may_be_fitted_apart(monkeypatch):
    monkeypatch.setattr(trials, "MOST_KEPT", 4000)
    bandit = palate.Bandit(["a"]).fit([{}] * 19_000, ["a"] * 19_000, [0] * 19_000)
    assert rates_of(bandit.fit([{}] * 1000, ["a"] * 1000, [1] * 1000)) == pytest.approx(
        [0.05], rel=0.05
    )


def test_ids_in_the_context_do_not_crowd_out_arms_features(rng):
    bandit = palate.Bandit(["a", "b"])
    for size in (210, 220):
        choices = bandit.choose([{"visitor": f"{size}-{at}"} for at in range(size)])
        bandit.observe(choices, rng.random(size) < 0.05)
    arms = []
    for step in range(400):
        offer = {f"{step}{kind}": {"kind": kind} for kind in "wxyz"}
        arms.append((choice := bandit.choose({"visitor": str(step)}, arms=offer)).arm[-1])
        bandit.observe(choice, rng.random() < (0.45 if arms[-1] == "y" else 0.05))
    assert arms[-100:].count("y") > 75


def test_an_arm_that_pays_more_is_not_taken_for_a_mistake(rng):
    bandit = palate.Bandit(["cheap", "dear"])
    bandit.fit([{}] * 400, ["cheap", "dear"] * 200, [5, 0] * 20 + [0, 99] * 2 + [0, 0] * 178)
    assert rates_of(bandit)[1] > rates_of(bandit)[0]
