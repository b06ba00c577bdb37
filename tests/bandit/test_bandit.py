import copy
import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import palate
from palate.bandit import pending
from palate.contextual import MODELS, recipes
from palate.data import tasks
from palate.evaluate.simulation import simulate


def play(bandit, reward, steps, rng, context=lambda rng: rng.normal(size=3), **options):
    arms = []
    for _ in range(steps):
        x = context(rng)
        choice = bandit.choose(x, **options)
        bandit.observe(choice.id, reward(x, choice.arm))
        arms.append(choice.arm)
    return arms


def known(bandit):
    """How many outcomes the model counts."""
    return len(bandit._state.trials.counted())


def signed(x, arm):
    return x[0] if arm == "a" else -x[0]


@pytest.fixture
def trained(rng):
    bandit = palate.Bandit(["a", "b"])
    play(bandit, signed, 200, rng)
    return bandit


def small(name):
    fields = {field.name for field in dataclasses.fields(MODELS[name])}
    settings = {"hidden": (8,), "samples": 40, "memory": 64, "settle": 40, "dimensions": 20}
    return (
        name
        if name in ("hierarchical", "filter", "linear")
        else MODELS[name](**{k: v for k, v in settings.items() if k in fields})
    )


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns_works_with_every_policy_and_reloads(name, rng, tmp_path):
    bandit = palate.Bandit(["a", "b"], model=small(name))
    play(bandit, lambda x, arm: 100 * signed(x, arm) + 7, 150, rng)
    assert [max(guess := bandit.predict([x, 0, 0]), key=guess.get) for x in (1.5, -1.5)] == [
        "a",
        "b",
    ]
    assert guess["b"][0] == pytest.approx(157, abs=90) and guess["b"][1] > 0
    for policy in palate.policies.POLICIES:
        bandit.policy = policy
        choice = bandit.choose(x := rng.normal(size=3))
        assert 0 < choice.propensity <= 1
        bandit.observe(choice, 100 * signed(x, choice.arm) + 7)
    bandit.policy = "thompson"
    bandit.save(tmp_path / "bandit")
    runs = [
        play(one, signed, 40, np.random.default_rng(1))
        for one in (bandit, palate.load(tmp_path / "bandit"))
    ]
    assert runs[0] == runs[1]


def test_a_users_own_network_and_no_recompiling(rng, tmp_path):
    import flax.linen as nn

    traces = []

    class Gated(nn.Module):
        @nn.compact
        def __call__(self, x):
            traces.append(1)
            return nn.Dense(6)(x) * nn.sigmoid(nn.Dense(6)(x))

    for model in (recipes.LaplaceLastLayer(network=Gated()), recipes.EKFSubspace(network=Gated())):
        bandit = palate.Bandit(["a", "b"], model=model)
        play(bandit, signed, 60, rng)
        compiled = len(traces)
        play(bandit, signed, 600, rng)
        assert len(traces) == compiled
        assert bandit.choose([2, 0, 0]).arm == "a"
    bandit.save(tmp_path / "bandit")
    with pytest.raises(palate.InputError, match="model="):
        palate.load(tmp_path / "bandit")
    assert palate.load(tmp_path / "bandit", model=model).predict([1, 0, 0]) == bandit.predict(
        [1, 0, 0]
    )


def test_the_defaults_need_no_jax():
    code = """import sys; sys.modules['jax'] = None; import palate
for model in ('hierarchical', 'filter', 'linear'):
    palate.Bandit('ab'.split('x'), model=model).fit([[1], [2]], ['ab', 'ab'], [0, 1]).choose([3])"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_filter_learns_what_a_line_cannot():
    task = tasks.nonlinear(2500)
    assert simulate(task).regrets.sum() < 0.65 * simulate(task, model="linear").regrets.sum()


def test_scale_does_not_matter(rng):
    task = tasks.nonlinear(1500)
    skewed = task._replace(
        contexts=task.contexts * [1e-3, 1, 1e6, 50, 1, 1] + 1e3, rewards=100 * task.rewards + 7
    )
    clean, other = (
        np.mean([simulate(t, seed).regrets.sum() for seed in range(6)]) for t in (task, skewed)
    )
    assert other == pytest.approx(clean, rel=0.15)


def test_changing_unchosen_rewards_changes_nothing(rng):
    task = tasks.nonlinear(400)
    run = simulate(task)
    scrambled = np.where(
        task.rewards == run.rewards[:, None], task.rewards, rng.normal(size=task.rewards.shape)
    )
    assert simulate(task._replace(rewards=scrambled)).rewards.tolist() == run.rewards.tolist()


def test_dicts_may_nest_and_gain_keys(rng):
    bandit = palate.Bandit(["a", "b"])
    play(
        bandit,
        lambda x, arm: rng.random(),
        300,
        rng,
        lambda rng: {"hour": rng.random() * 24, "tags": ["x"], "blank": None},
    )

    def later(rng):
        return {
            "hour": 3,
            "visitor": {"device": rng.choice(["phone", "desk"]), "id": str(rng.random())},
        }

    play(
        bandit, lambda x, arm: (arm == "a") == (x["visitor"]["device"] == "phone"), 700, rng, later
    )
    assert [
        bandit.choose({"hour": 3, "visitor": {"device": d}}).arm for d in ("phone", "desk")
    ] == ["a", "b"]


@pytest.mark.parametrize("model", ["hierarchical", "filter", "linear", "neural-linear"])
def test_an_unseen_arm_is_scored_from_its_features(model, rng, tmp_path):
    bandit = palate.Bandit(model=model)
    for step in range(500):
        arms = {f"story-{step}-{n}": {"sport": rng.normal(), "section": "news"} for n in range(3)}
        x = rng.normal(size=2)
        choice = bandit.choose(x, arms=arms)
        bandit.observe(choice.id, x[0] * arms[choice.arm]["sport"])
    bandit.save(tmp_path / "bandit")
    bandit = palate.load(tmp_path / "bandit")
    bandit.add_arm("match", {"sport": 1.5, "section": "news"})
    bandit.add_arm("opera", {"sport": -1.5, "section": "news"})
    assert [bandit.choose([x, 0]).arm for x in (1.5, -1.5)] == ["match", "opera"]


def test_rewards_come_late_out_of_order_and_count_once(trained, tmp_path):
    choices = trained.choose(np.eye(3), id=["x", "y", "z"])
    trained.remove_arm(choices[0].arm)
    trained.save(tmp_path / "bandit")
    bandit = palate.load(tmp_path / "bandit")
    assert [bandit.observe(id, 1.0) for id in "zxzy"] == [True, True, False, True]
    assert (bandit.waiting, known(bandit), len(bandit.arms)) == (0, 203, 1)
    with pytest.raises(palate.InputError, match="already has the reward 1"):
        bandit.observe("x", 2.0)


@pytest.mark.parametrize(("default", "learned"), [(0.0, 51), (None, 1)])
def test_unanswered_decisions_lapse(default, learned):
    bandit = palate.Bandit(["a", "b"], wait=60, default_reward=default)
    early = [bandit.choose([1], time=1000) for _ in range(50)]
    assert {choice.arm for choice in early} == {"a", "b"}
    with pytest.raises(palate.LateReward, match="too late"):
        bandit.observe(early[0], 1, time=1061)
    bandit.observe(bandit.choose([1], time=1062), 1, time=1063)
    assert (bandit.waiting, known(bandit)) == (0, learned)
    with pytest.raises(palate.LateReward):
        bandit.observe(early[1], 1)


def test_clicks_alone_are_enough(rng):
    bandit, arms = palate.Bandit(["a", "b", "c"], wait=20), []
    for second in range(4000):
        arms.append((choice := bandit.choose(time=second)).arm)
        if rng.random() < (0.15 if choice.arm == "c" else 0.05):
            bandit.observe(choice, 1, time=second)
    assert arms[-1000:].count("c") > 800
    assert bandit.predict()["c"][0] == pytest.approx(0.15, abs=0.03)


def test_open_decisions_are_bounded(monkeypatch):
    monkeypatch.setattr(pending, "MAX_WAITING", 10)
    bandit = palate.Bandit(["a"])
    bandit.choose(np.ones((50, 1)))
    assert bandit.waiting <= 11


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.choose([1, np.nan, 2]), "position 1"),
        (lambda b: b.choose([1, 2, np.inf]), "finite"),
        (lambda b: b.choose([1, 2]), "length 2"),
        (lambda b: b.choose({"x": 1}), "vector of 3"),
        (lambda b: b.choose("text"), "vector or a dict"),
        (lambda b: b.choose([[1, 2, 3], [1, 2, np.nan]]), "row 2"),
        (lambda b: b.choose([1, 2, 3], arms=[]), "no arms"),
        (lambda b: b.choose([1, 2, 3], arms={"c": {"x": np.inf}}), "arm 'c'"),
        (lambda b: b.choose([1, 2, 3], id="open"), "already exists"),
        (lambda b: b.observe("never", 1), "unknown"),
        (lambda b: b.observe("open", np.nan), "finite"),
        (lambda b: b.fit([[1, 2, 3]] * 2, ["a", "c"], [1, np.inf]), "reward 2"),
        (lambda b: b.fit([[1, 2, 3]], ["a", "b"], [1]), "one of each"),
        (lambda b: b.add_arm("a"), "already"),
        (lambda b: b.remove_arm("z"), "not on offer"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(trained, call, message):
    trained.choose([0, 0, 0], id="open")
    before = copy.deepcopy(trained.state())
    with pytest.raises(palate.InputError, match=message):
        call(trained)
    np.testing.assert_equal(trained.state(), before)


def test_limits_of_size_and_nesting():
    nested = {}
    nested["again"] = nested
    with pytest.raises(palate.InputError, match="nests"):
        palate.Bandit(["a"]).choose(nested)
    for model, width in (("ekf-full", 784), ("laplace-full", 784), ("filter", 9000)):
        with pytest.raises(palate.InputError, match="GiB"):
            palate.Bandit(range(10), model=model).choose(np.zeros(width))


@pytest.mark.parametrize("clicks", [True, False])
def test_the_best_arm_is_found_when_added_late(clicks, rng):
    rates, bandit = {"a": 0.2, "b": 0.4, "new": 0.6}, palate.Bandit(["a", "b"])

    def reward(x, arm):
        return rng.random() < rates[arm] if clicks else rng.normal(rates[arm], 0.3)

    play(bandit, reward, 10_000, rng)
    bandit.add_arm("new")
    assert play(bandit, reward, 1500, rng)[-500:].count("new") > 400


def test_forgetting_follows_drift_and_returns_to_the_prior(rng):
    task = tasks.drifting(4500)
    fading, lasting = (simulate(task, model="filter", forgetting=rate) for rate in (0.005, 0))
    assert fading.regrets.sum() < 0.6 * lasting.regrets.sum()
    assert simulate(task).regrets.sum() < 0.6 * lasting.regrets.sum()
    bandit = palate.Bandit(["a", "b", "untried"], model="filter", forgetting=0.02)
    play(bandit, signed, 200, rng, arms=["a", "b"])
    play(bandit, signed, 600, rng, arms=["b"])
    guess = bandit.predict([1, 0, 0])
    assert guess["a"] == pytest.approx(guess["untried"])


def test_threads_lose_no_reward():
    bandit = palate.Bandit(["a", "b"])
    with ThreadPoolExecutor(16) as pool:
        list(
            pool.map(lambda seed: play(bandit, signed, 100, np.random.default_rng(seed)), range(16))
        )
    assert (known(bandit), bandit.waiting) == (1600, 0)


def test_a_table_is_evaluated_as_a_bandit(run, rng, tmp_path):
    rows = [(x, rng.choice(["u", "v"]), "high" if x > 0 else "low") for x in rng.normal(size=300)]
    (tmp_path / "table.csv").write_text(
        "x,noise,kind\n" + "".join(f"{x},{n},{k}\n" for x, n, k in rows)
    )
    lines = run("evaluate", "table.csv", "--label", "kind", "--csv").splitlines()
    mistakes = {
        line.split(",")[1]: float(line.split(",")[3]) for line in lines if ",mistakes," in line
    }
    assert mistakes["hierarchical"] < 40 and mistakes["random"] > 120
    assert "names no column" in run("evaluate", "table.csv", "--label", "sort", fails=True)


def test_clicks_that_outrun_their_misses_do_not_inflate_the_mean(rng, tmp_path):
    bandit, rates = palate.Bandit(["a", "b"], wait=1000), {"a": 0.05, "b": 0.12}
    for second in range(2500):
        if rng.random() < rates[(choice := bandit.choose(time=second)).arm]:
            bandit.observe(choice, 1, time=second)
    assert bandit.predict()["b"][0] == pytest.approx(0.12, abs=0.04)
    bandit.save(tmp_path / "bandit")
    bandit = palate.load(tmp_path / "bandit")
    bandit.choose(time=9000)
    assert known(bandit) == 2500


def test_rewards_of_absurd_scale_leave_it_working():
    bandit = palate.Bandit(["a"])
    for reward in (0, 1e-200, 2e-200, 1, 1e90, 2):
        bandit.observe(bandit.choose([]), reward)
    assert np.isfinite(bandit.predict({})["a"]).all()


def test_one_stray_reward_does_not_set_the_scale(rng):
    bandit, rates = palate.Bandit(["a", "b"]), {"a": 0.1, "b": 0.5}
    play(bandit, lambda x, arm: rng.random() < rates[arm], 800, rng)
    bandit.observe(bandit.choose([0, 0, 0], arms=["a"]), 1e6)
    assert play(bandit, lambda x, arm: rng.random() < rates[arm], 400, rng).count("b") > 300


def test_asking_about_an_unknown_arm_does_not_register_it(trained):
    before, context = trained.state(), np.ones(3)
    guesses = trained.predict(context, arms=["zz", "yy"])
    assert trained.propose(context, ["zz"], "look")[0].arm == "zz"
    assert guesses["zz"] == guesses["yy"]
    np.testing.assert_equal(trained.state(), before)
    assert trained.choose(context, arms=["yy"]).mean == pytest.approx(guesses["yy"][0])
