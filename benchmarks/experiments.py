"""Experiments

Regret in expected reward, with default settings, as the mean over 30 worlds unless a row says more.

- **Headlines:** up to six click rates from a test in the Upworthy Research Archive (Matias et al. 2021), and
  30,000 visits, one every 1.2 s. The context is noise: 3 devices, 5 browsers and two numbers. Only
  clicks are reported, 5 minutes late on average. The baseline is Beta-Thompson sampling that hears each
  outcome an hour later.
- **Segments:** the same, with the rates shuffled for each device.
- **Daily cycle:** headlines, with all rates rising and falling by half, three times.
- **Revenue:** four arms buy at 4, 3, 3 and 2%, with log-normal amounts (σ = 1.5) of mean 15, 20, 35 and 25,
  in 30,000 visits with eight numbers of noise. The baseline is Thompson sampling on a Beta times a log-normal.
- **News:** twelve live stories, one replaced every 150 of 20,000 visits, with a quality of their own and a
  section that appeals to some of four segments. The baseline is LinUCB with a weight for each story and each
  segment × section, ridge 10 and α = 0.25.
- **Email:** a logistic regression of visits for each arm of Kevin Hillstrom's MineThatData trial. 50,000
  customers come in one batch a day for ten days, with a wait of 23 hours. Days 2 to 10 count.
- **Swap:** two arms' rates of 3 and 6% change places halfway through 40,000 visits. The baseline is
  discounted Thompson sampling, at the best of five discounts.
"""

import functools
import heapq

import joblib
import numpy as np
import polars as pl
import scipy.optimize
from scipy.special import expit

import palate
from benchmarks.common import DATA, Row, seconds

PACKAGES = ("vowpalwabbit",)
WORLDS, START = range(30), 1.7e9
DEVICES, BROWSERS = ["phone", "desktop", "tablet"], ["chrome", "safari", "firefox", "edge", "other"]


def mean_over_worlds(play, worlds=WORLDS, **settings):
    runs = joblib.Parallel(-1)(joblib.delayed(play)(world, **settings) for world in worlds)
    return np.mean(runs, axis=0)


def regret(expected, picks):
    return (expected.max(axis=1) - expected[np.arange(len(picks)), picks]).sum()


@functools.cache
def headline_rates():
    tests = pl.read_csv(DATA / "upworthy/tests.csv.gz").filter(pl.col("impressions") >= 3000)
    rates = tests.group_by("test", maintain_order=True).agg(
        rate=pl.col("clicks") / pl.col("impressions")
    )
    return [
        own[:6] for own in rates["rate"].to_list() if len(own) >= 4 and 0.01 <= np.mean(own) <= 0.05
    ]


def headline_world(seed, kind, visits=30_000):
    rng = np.random.default_rng([seed, 1])
    rates = np.array(headline_rates()[rng.integers(len(headline_rates()))])
    devices, browsers = rng.integers(3, size=visits), rng.integers(5, size=visits)
    by_device = np.array([rng.permutation(rates) if kind == "segments" else rates for _ in DEVICES])
    expected = by_device[devices]
    if kind == "cycle":
        expected = expected * (1 + np.sin(np.arange(visits) * 6 * np.pi / visits) / 2)[:, None]
    contexts = [
        {"device": DEVICES[device], "browser": BROWSERS[browser], "a": a, "b": b}
        for device, browser, (a, b) in zip(
            devices, browsers, rng.normal(size=(visits, 2)).tolist(), strict=True
        )
    ]
    return contexts, expected, rng.random(visits)[:, None] < expected, rng


def headlines(seed, kind="headlines", **settings):
    contexts, expected, clicks, rng = headline_world(seed, kind)
    bandit = palate.Bandit(range(expected.shape[1]), seed=seed, **settings)
    delays, due, picks = rng.exponential(300, len(contexts)).tolist(), [], []
    for visit, context in enumerate(contexts):
        now = START + 1.2 * visit
        while due and due[0][0] <= now:
            time, id = heapq.heappop(due)
            bandit.observe(id, 1, time=time)
        choice = bandit.choose(context, time=now)
        picks.append(choice.arm)
        if clicks[visit, choice.arm] and delays[visit] < 3600:
            heapq.heappush(due, (now + delays[visit], choice.id))
    return regret(expected, picks)


def beta_thompson(expected, clicks, rng, lag=0, discount=1.0):
    counts, picks = np.zeros((2, expected.shape[1])), []
    for visit in range(len(clicks)):
        picks.append(rng.beta(1 + counts[1], 1 + counts[0]).argmax())
        if (heard := visit - lag) >= 0:
            counts *= discount
            counts[int(clicks[heard, picks[heard]]), picks[heard]] += 1
    return regret(expected, picks)


def headlines_baseline(seed, kind="headlines"):
    return beta_thompson(*headline_world(seed, kind)[1:], lag=3000)


def reported_at_once(contexts, expected, rewards, seed, **settings):
    bandit, picks = palate.Bandit(range(expected.shape[1]), seed=seed, **settings), []
    for context, own in zip(contexts, rewards, strict=True):
        choice = bandit.choose(context)
        bandit.observe(choice, own.item(choice.arm))
        picks.append(choice.arm)
    return regret(expected, picks)


def revenue_world(seed, visits=30_000):
    rng = np.random.default_rng([seed, 2])
    rates, means = np.array([0.04, 0.03, 0.03, 0.02]), np.array([15, 20, 35, 25])
    amounts = means * rng.lognormal(-(1.5**2) / 2, 1.5, (visits, 1))
    rewards = amounts * (rng.random((visits, 1)) < rates)
    return rng.normal(size=(visits, 8)), np.tile(rates * means, (visits, 1)), rewards, rng


def revenue(seed, **settings):
    return reported_at_once(*revenue_world(seed)[:3], seed, **settings)


def revenue_baseline(seed):
    """It is told the amounts' σ."""
    _, expected, rewards, rng = revenue_world(seed)
    (plays, sales, logs), picks = np.zeros((3, 4)), []
    for own in rewards:
        amounts = np.exp(rng.normal((logs + 2) / (sales + 1), 1.5 / np.sqrt(sales + 1)))
        picks.append(arm := (rng.beta(1 + sales, 1 + plays - sales) * amounts).argmax())
        plays[arm] += 1
        if own[arm]:
            sales[arm], logs[arm] = sales[arm] + 1, logs[arm] + np.log(own[arm])
    return regret(expected, picks)


def news_world(seed, visits=20_000):
    """For each visit: the segment, the live stories, their chances and a uniform number."""
    rng = np.random.default_rng([seed, 3])
    stories = 12 + visits // 150
    quality, sections = rng.normal(0, 0.5, stories), rng.integers(6, size=stories)
    appeal, segments = rng.normal(0, 0.5, (4, 6)), rng.integers(4, size=visits)
    live = np.arange(visits)[:, None] // 150 + np.arange(12)
    expected = expit(-3.1 + quality[live] + appeal[segments[:, None], sections[live]])
    return sections, segments, live, expected, rng.random((visits, 1)) < expected


def news(seed, **settings):
    sections, segments, live, expected, clicks = news_world(seed)
    bandit, picks = palate.Bandit(seed=seed, **settings), []
    described = [{"section": f"s{section}"} for section in sections]
    for segment, stories, own in zip(segments, live.tolist(), clicks, strict=True):
        arms = {story: described[story] for story in stories}
        choice = bandit.choose({"segment": f"g{segment}"}, arms=arms)
        picks.append(choice.arm - stories[0])
        bandit.observe(choice, own.item(picks[-1]))
    return regret(expected, picks)


def news_baseline(seed):
    sections, segments, live, expected, clicks = news_world(seed)
    size, picks = len(sections) + 24, []
    means, covariance = np.zeros(size), np.eye(size) / 10
    for segment, stories, own in zip(segments, live, clicks, strict=True):
        pairs = len(sections) + 6 * segment + sections[stories]
        variances = (
            covariance[stories, stories] + covariance[pairs, pairs] + 2 * covariance[stories, pairs]
        )
        picks.append(at := (means[stories] + means[pairs] + 0.25 * np.sqrt(variances)).argmax())
        cross = covariance[stories[at]] + covariance[pairs[at]]
        means += cross * (own[at] - means[stories[at]] - means[pairs[at]]) / (1 + variances[at])
        covariance -= np.outer(cross, cross / (1 + variances[at]))
    return regret(expected, picks)


@functools.cache
def email_world():
    trial = pl.read_csv(DATA / "hillstrom/hillstrom.csv.gz")
    customers = trial.drop("treatment", "conversion", "visit", "spend")
    x = customers.to_dummies(["history_segment", "zip_code", "channel"]).to_numpy().astype(float)
    x, chances = np.column_stack([np.ones(len(x)), (x - x.mean(axis=0)) / x.std(axis=0)]), []
    for arm in sorted(trial["treatment"].unique()):
        rows = (trial["treatment"] == arm).to_numpy()
        own, visits = x[rows], trial["visit"].to_numpy()[rows]

        def loss(w, x=own, y=visits):
            return np.logaddexp(0, x @ w).sum() - y @ x @ w + w @ w / 2, (expit(x @ w) - y) @ x + w

        chances.append(expit(x @ scipy.optimize.minimize(loss, np.zeros(x.shape[1]), jac=True).x))
    return customers, np.array(chances).T


def email(seed, only_clicks=False, **settings):
    (customers, chances), rng = email_world(), np.random.default_rng([seed, 4])
    bandit, regrets = palate.Bandit(range(3), wait=23 * 3600, seed=seed, **settings), []
    for day in range(10):
        rows, now = rng.integers(len(chances), size=50_000), START + 86_400 * day
        choices = bandit.choose(customers[rows], time=now)
        picks = [choice.arm for choice in choices]
        visits = rng.random(len(rows)) < chances[rows, picks]
        told = np.flatnonzero(visits | (not only_clicks))
        bandit.observe([choices[at] for at in told], visits[told], time=now + 3600)
        regrets.append(regret(chances[rows], picks))
    return sum(regrets[1:])


def swap_world(seed, visits=40_000):
    rng, expected = (
        np.random.default_rng([seed, 5]),
        np.repeat([[0.03, 0.06], [0.06, 0.03]], visits // 2, 0),
    )
    return expected, rng.random((visits, 1)) < expected, rng


def swap(seed, **settings):
    expected, clicks, _ = swap_world(seed)
    return reported_at_once([None] * len(clicks), expected, clicks, seed, **settings)


def swap_baseline(seed):
    return [
        beta_thompson(*swap_world(seed), discount=1 - 1 / n) for n in (500, 1000, 2000, 4000, 8000)
    ]


def compared(measure, ours, theirs, goal):
    figures = f"{ours / theirs:.2f}×: {ours:,.0f} against {theirs:,.0f}"
    return Row(measure, f"≤ {goal}×", figures, ours <= goal * theirs)


def hundred_arms():
    """Seconds a step, ours and Vowpal Wabbit's, among 100 of 150 arms that each have five features."""
    import vowpalwabbit

    rng = np.random.default_rng(0)
    pool = [
        {"section": f"s{arm % 6}", **dict(zip("abcd", rng.normal(size=4).tolist(), strict=True))}
        for arm in range(150)
    ]
    offers = [{arm: pool[arm] for arm in rng.permutation(150)[:100].tolist()} for _ in range(2000)]
    contexts, luck = headline_world(0, "headlines", 2000)[0], rng.random((2000, 2)).tolist()

    def ours():
        bandit = palate.Bandit()
        for context, arms, (click, _) in zip(contexts, offers, luck, strict=True):
            bandit.observe(bandit.choose(context, arms=arms), click < 0.05)

    def text(features):
        return " ".join(
            f"{name}={x}" if isinstance(x, str) else f"{name}:{x:.4f}"
            for name, x in features.items()
        )

    def theirs():
        model = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q sa --quiet")
        described = [f"|a arm{arm} {text(own)}" for arm, own in enumerate(pool)]
        for context, arms, (click, draw) in zip(contexts, offers, luck, strict=True):
            lines = [f"shared |s {text(context)}", *(described[arm] for arm in arms)]
            chances = model.predict(lines)
            at = min(np.cumsum(chances).searchsorted(draw), 99)
            lines[at + 1] = f"0:{-int(click < 0.05)}:{chances[at]:.6f} {lines[at + 1]}"
            model.learn(lines)

    return seconds(ours) / 2000, seconds(theirs) / 2000


def batch_times():
    """The median seconds of `choose`, `predict` and `observe` over ten days. The first includes learning."""
    (customers, chances), rng, times = email_world(), np.random.default_rng(0), []
    bandit = palate.Bandit(range(3))
    for _ in range(10):
        frame, choices = customers[rng.integers(len(chances), size=50_000)], []
        works = (
            lambda: choices.extend(bandit.choose(frame)),
            lambda: bandit.predict(frame),
            lambda: bandit.observe(choices, rng.random(50_000) < 0.15),
        )
        times.append([seconds(work, 1) for work in works])
    return np.median(times, axis=0)


def winner_named(seed, rates):
    bandit, rng = palate.Bandit(range(len(rates)), seed=seed), np.random.default_rng([seed, 6])
    for _ in range(30):
        choices = bandit.choose(rng.normal(size=(500, 3)))
        bandit.observe(choices, rng.random(500) < [rates[choice.arm] for choice in choices])
    return bandit.report().winner is not None


def run():
    ours, theirs = hundred_arms()
    figures = f"{theirs / ours:.1f}×: {ours * 1e6:.0f} µs against {theirs * 1e6:.0f}"
    yield Row(
        "A step among 100 arms with features",
        "≥ 2× faster than Vowpal Wabbit's SquareCB",
        figures,
        theirs >= 2 * ours,
    )
    times = batch_times()
    figures = "; ".join(f"{taken:.2f} s" for taken in times)
    yield Row(
        "A frame of 50,000: `choose`; `predict`; `observe`", "< 0.5 s", figures, times.max() < 0.5
    )
    for rates, goal in (((0.03, 0.03), 0.05), ((0.03, 0.04), None), ((0.03, 0.05), None)):
        share = mean_over_worlds(winner_named, range(400 if goal else 100), rates=rates)
        measure = (
            f"Reports that name a winner after 15,000 visits, at {rates[0]:.0%} and {rates[1]:.0%}"
        )
        yield Row(measure, "≤ 5%" if goal else "", f"{share:.1%}", goal and share <= goal)
    for kind, name, goal in (
        ("headlines", "Headlines", 0.9),
        ("segments", "Segments", 0.85),
        ("cycle", "Daily cycle", 1),
    ):
        pair = (mean_over_worlds(play, kind=kind) for play in (headlines, headlines_baseline))
        yield compared(name, *pair, goal)
    # Amounts have a long tail, so thirty worlds are too few.
    pair = (mean_over_worlds(play, range(150)) for play in (revenue, revenue_baseline))
    yield compared("Revenue, 150 worlds", *pair, 1.1)
    yield compared("News", mean_over_worlds(news), mean_over_worlds(news_baseline), 1)
    pair = (mean_over_worlds(email, only_clicks=only) for only in (True, False))
    yield compared("Email with clicks only, over the same with all reported", *pair, 1.2)
    yield compared("Swap", mean_over_worlds(swap), mean_over_worlds(swap_baseline).min(), 1)
