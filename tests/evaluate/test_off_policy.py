import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs_with_truth import WORLDS, coverage
from serving import in_process, post
from starlette.testclient import TestClient

import palate
from palate import policies
from palate.bandit import vowpal
from palate.bandit.logs import Logged
from palate.evaluate.candidates import report_on
from palate.evaluate.off_policy import weigh
from palate.policies import propensities
from palate.policies.scores import Scores
from palate.service.app import create_app
from palate.service.settings import Settings
from palate.service.stored_model import load_bandit


def test_estimators_on_a_worked_example():
    rewards, logged, target = np.tile(
        [[1, 0, 1, 0], [0.5, 0.25, 0.5, 0.5], [1, 0.25, 0.25, 0.5]], 10
    )
    ips, snips = (palate.estimate(rewards, logged, target, method) for method in ("ips", "snips"))
    assert (ips.value, snips.value) == pytest.approx((2.5 / 4, 2.5 / 4.5))
    assert (snips.effective_sample_size, snips.largest_weight) == pytest.approx((45**2 / 62.5, 2))
    slates = palate.estimate(
        *(np.column_stack([column] * 2) for column in (rewards, logged, target))
    )
    assert slates.value == pytest.approx(2 * snips.value)


@pytest.mark.parametrize("method", ["ips", "snips"])
@pytest.mark.parametrize("world", WORLDS)
def test_intervals_cover(world, method):
    ours, normal, ratio = coverage(world, method, 200)
    assert ours >= 0.92
    assert normal < 0.93 or ratio <= 1.5


def test_dr_is_tighter_than_ips(rng):
    contexts, arms = rng.normal(size=(3000, 2)), rng.integers(0, 2, 3000)
    rewards = 5 + np.where(arms, contexts[:, 0], 0) + rng.normal(0, 0.1, 3000)
    target = np.column_stack([contexts[:, 0] <= 0, contexts[:, 0] > 0])
    found = {
        m: palate.estimate(rewards, 0.5, method=m, contexts=contexts, arms=arms, target=target)
        for m in ("ips", "dr", "direct")
    }
    assert all(worth.low < 5 + 1 / np.sqrt(2 * np.pi) < worth.high for worth in found.values())
    assert found["dr"].high - found["dr"].low < (found["ips"].high - found["ips"].low) / 4


def test_a_log_that_cannot_answer_says_so(rng):
    rewards, arms = rng.random(1000), rng.choice(["a", "b"], 1000)
    deterministic = palate.estimate(rewards, 1.0, arms == "a")
    unlogged = palate.estimate(rewards, 0.5, arms=arms, target={"a": 0.7, "c": 0.3})
    assert (deterministic.value, unlogged.low) == (None, None)
    assert (deterministic.uncovered, unlogged.uncovered) == pytest.approx((0.5, 0.3), abs=0.05)
    assert "cannot say: only about 2" in str(palate.estimate(rewards, 0.002, np.arange(1000) < 2))


@pytest.mark.parametrize("bad", [None, np.nan, 0, -0.1, 1.5])
def test_bad_propensities_are_refused_by_row(bad, tmp_path):
    with pytest.raises(palate.InputError, match="row 2"):
        palate.estimate([1, 0], [0.5, bad], [1, 1])
    (tmp_path / "log.csv").write_text(
        f"arm,reward,propensity\na,1,0.5\nb,0,{'' if bad is None else bad}\n"
    )
    (tmp_path / "log.vw").write_text(f"1:0:0.5 | x\n2:0:{'' if bad is None else bad} | x\n")
    for name, line in (("log.csv", 3), ("log.vw", 2)):
        with pytest.raises(palate.InputError, match=f"line {line}.*propensity"):
            palate.read_decisions(tmp_path / name)


def test_the_services_mixing_has_exact_propensities():
    scores, policy = (
        Scores.of(np.arange(30), -np.arange(30.0), np.ones(30), np.ones(30)),
        policies.Mixed(policies.Greedy(), 0.4, 3),
    )
    turns = [policies.Turn(0, key, 0) for key in range(6000)]
    slates = np.array([policy(scores, 2, turn) for turn in turns])
    for slate, turn in zip(slates[:20], turns, strict=False):
        assert propensities.propensity(policy, scores, slate, turn).chances == pytest.approx(
            (slates == slate).mean(axis=0), abs=0.02
        )


def test_replay_undoes_a_biased_log(rng):
    arms = (rng.random(8000) < 0.8).astype(int)
    log = Logged(
        [{}] * 8000,
        arms.tolist(),
        (rng.random(8000) < np.where(arms, 0.2, 0.6)) * 1.0,
        np.where(arms, 0.8, 0.2),
    )
    uniform, learning = (
        palate.replay(palate.Bandit(policy=policy), log) for policy in ("random", "thompson")
    )
    assert uniform.low < 0.4 < uniform.high and learning.low > 0.54


def vowpal_log(form, rng, rows=400):
    """The first arm costs less when x is positive."""
    for x, arm in zip(
        rng.choice([-1, 1], rows).tolist(), rng.integers(0, 2, rows).tolist(), strict=True
    ):
        cost = -1 if (arm == 0) == (x > 0) else 0
        if form == "cb":
            yield f"{arm + 1}:{cost}:0.5 |u x:{x}"
        elif form == "cb_adf":
            yield "\n".join(
                [
                    f"shared |u x:{x}",
                    *(f"0:{cost}:0.5 " * (a == arm) + f"|a n{a}" for a in (0, 1)),
                    "",
                ]
            )
        else:
            context = {"u": {"x": x}, "_multi": [{"a": {"n": f"{a}"}} for a in (0, 1)]}
            label = {
                "_label_cost": cost,
                "_label_probability": 0.5,
                "_label_Action": arm + 1,
                "_labelIndex": arm,
            }
            yield json.dumps({**label, "a": [arm + 1, 2 - arm], "c": context, "p": [0.5, 0.5]})


@pytest.mark.parametrize(
    ("form", "context", "first"),
    [
        ("cb", {"u^x": 1}, 1),
        ("cb_adf", {"u^x": 1}, "|a n0"),
        ("dsjson", {"u": {"x": 1}}, '{"a": {"n": "0"}}'),
    ],
)
def test_vowpal_wabbit_and_palate_learn_the_same_from_a_log(form, context, first, rng, tmp_path):
    vowpalwabbit = pytest.importorskip("vowpalwabbit")
    examples = list(vowpal_log(form, rng))
    (tmp_path / "log").write_bytes("\n".join(examples).replace("\n", "\r\n").encode("utf-8-sig"))
    assert palate.Bandit().fit(tmp_path / "log").choose(context).arm == first
    peer = vowpalwabbit.Workspace(
        {"cb": "--cb 2", "cb_adf": "--cb_adf -q ua", "dsjson": "--cb_adf -q ua --dsjson"}[form]
        + " --quiet"
    )
    for example in examples:
        peer.learn(peer.parse(example.strip()))
    guess = peer.predict(
        peer.parse(next(e for e in examples if "x:1" in e or '"x": 1' in e).strip())
    )
    assert (guess - 1 if form == "cb" else np.argmin(guess)) == 0


@given(
    st.lists(
        st.sampled_from([*'|: \n{}"', "shared", "1:0:0.5 ", "x", "nan", '"_label_cost"']),
        min_size=1,
        max_size=25,
    )
)
def test_any_vowpal_text_reads_or_is_refused(pieces):
    try:
        assert all(
            0 < example.probability <= 1
            for example in vowpal.examples("|" + "".join(pieces), "log")
        )
    except palate.InputError as error:
        assert str(error).startswith("log: ")


@pytest.mark.parametrize("rate", [0.02, 0.4])
def test_a_switch_is_advised_for_a_real_gain_and_rarely_otherwise(rate, rng):
    def advice(gain):
        is_rare = rng.random(3000) < 0.1
        rewards = (rng.random(3000) < rate + gain * is_rare) * 1.0
        weights = {
            share: np.where(is_rare, share / 0.1, (1 - share) / 0.9) for share in (0, 0.3, 1)
        }
        found = {str(x): {"snips": weigh(rewards, own, "snips")} for x, own in weights.items()}
        return report_on("log", rewards, found, "reward", {})

    assert np.mean([advice(0).recommendation.is_clear for _ in range(300)]) < 0.05
    report = advice(0.3)
    assert report.recommendation.action == "Switch to 1"
    assert list(report["estimates"].rows) == ["logging policy", "1", "0.3", "0"]
    (drawn,) = report["estimates"].plots[1].series
    lows = [row["snips"].low for row in report["estimates"].rows.values()]
    assert np.subtract(drawn.y, drawn.reach[0]) == pytest.approx(lows)


def test_the_served_file_is_said_to_lack_what_the_service_learned(run, bandit_model):
    with in_process(bandit_model, "palate.db") as client:
        post(client, "choose", contexts=[{}] * 60)
    printed = run("estimate", "palate.db", "--model", bandit_model)
    assert "every reward is 0" in printed and "not conclusive" in printed
    assert "lacks all that the service has learned" in printed and "dr: doubly robust" in printed


def test_the_command_on_a_vowpal_log(run, rng):
    Path("log.vw").write_text("\n".join(vowpal_log("cb_adf", rng, 900)))
    printed = run(
        "estimate", "log.vw", "--policy", "greedy,random,thompson", "--method", "dr,ips,replay"
    )
    assert (
        "hierarchical, greedy is clearly better" in printed
        and "random is not clearly different" in printed
    )


def test_the_command_on_a_recommenders_store(run, likes, world):
    likes.save("model.palate")
    liked = set(
        zip(world.log.users[world.log.liked], world.log.items[world.log.liked], strict=True)
    )
    with TestClient(
        create_app(Settings("model.palate", "palate.db", refit_every=0)),
        base_url="http://localhost",
    ) as client:
        for visit in range(600):
            slate = client.post("/v1/recommend", json={"user": f"u{visit % 200}", "k": 3}).json()
            for item in [
                entry["item"] for entry in slate["items"] if (visit % 200, entry["item"]) in liked
            ][:1]:
                client.post(
                    "/v1/feedback",
                    json={
                        "user": f"u{visit % 200}",
                        "item": item,
                        "value": 5,
                        "decision": slate["decision"],
                    },
                )
    assert "--model" in run("estimate", "palate.db", fails=True)
    section = json.loads(
        run(
            "estimate",
            "palate.db",
            "--model",
            "model.palate",
            "--policy",
            "balanced,random",
            "--json",
        )
    )["sections"][0]
    own, logged = (
        section["rows"][name]["snips"] for name in ("model.palate, balanced", "logging policy")
    )
    assert own["low"] < logged["mean"] < own["high"]
    assert section["rows"]["model.palate, random"]["snips"] == "cannot say"


def test_open_bandit_data(data):
    thompson, uniform = (
        palate.read_decisions(data / "obd" / name / "all" / "all.csv") for name in ("bts", "random")
    )
    worth = palate.estimate(thompson.rewards, thompson.propensities, 1 / 80)
    assert worth.low < uniform.rewards.mean() < worth.high


def test_a_target_function_sees_contexts_as_they_were_given(rng):
    import pandas as pd

    frame, arms = pd.DataFrame({"hour": rng.integers(0, 24, 200)}), rng.integers(0, 2, 200)
    worth = palate.estimate(
        arms == (frame.hour > 12),
        0.5,
        contexts=frame,
        arms=arms,
        target=lambda c: {int(c["hour"] > 12): 1},
    )
    assert worth.value == pytest.approx(1)


def test_a_model_that_prefers_an_unlogged_arm_cannot_be_judged(run):
    palate.Bandit().fit([{}] * 90, list("abc") * 30, [0, 0, 1] * 30).save("model.palate")
    Path("log.csv").write_text("arm,reward,propensity\n" + "a,1,0.5\nb,0,0.5\n" * 50)
    assert "never makes 100%" in run(
        "estimate", "log.csv", "--model", "model.palate", "--policy", "greedy"
    )


def test_a_bandits_store_knows_its_offers_and_counts_once(run):
    palate.Bandit({"a": {"size": 1}, "b": {"size": 2}}).save("model.palate")

    def serve(model):
        return TestClient(
            create_app(Settings(model, "palate.db", admin_key="k")),
            base_url="http://localhost",
            headers={"x-api-key": "k"},
        )

    with serve("model.palate") as client:
        for turn in range(10):
            first, again = (
                client.post("/v1/choose", json={"id": f"d{turn}"}).json() for _ in range(2)
            )
            assert first["arm"] == again["arm"]
            client.post("/v1/reward", json={"decision": f"d{turn}", "reward": turn % 2})
            if turn == 4:
                client.delete("/v1/arms/b")
        assert [list(arms) for arms in palate.read_decisions("palate.db").offered] == [
            ["a", "b"]
        ] * 5 + [["a"]] * 5
    palate.load("model.palate").fit("palate.db").save("taught.palate")
    with serve("taught.palate"):
        assert load_bandit("palate.db").report().decisions == 10


def test_files_of_one_name_are_told_apart_and_other_reports_kept(run, rng):
    arms = rng.choice(["a", "b"], 300)
    Path("log.csv").write_text(
        "arm,reward,propensity\n" + "".join(f"{arm},{int(arm == 'a')},0.5\n" for arm in arms)
    )
    Path("report.html").write_text("from evaluate")
    for folder, best in (("v1", "a"), ("v2", "b")):
        Path(folder).mkdir()
        palate.Bandit().fit([{}] * 300, arms, arms == best).save(f"{folder}/m.palate")
    models = "--model", "v1/m.palate", "--model", "v2/m.palate"
    rows = json.loads(run("estimate", "log.csv", *models, "--policy", "greedy", "--json"))[
        "sections"
    ][0]["rows"]
    assert [rows[f"{v}/m.palate, greedy"]["snips"]["mean"] for v in ("v1", "v2")] == [1, 0]
    assert Path("report.html").read_text() == "from evaluate" and Path("estimate.html").exists()
