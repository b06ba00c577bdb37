"""What a researcher's first attempts do, right and wrong."""

from pathlib import Path

import numpy as np
import pytest

import palate
from palate.evaluate import evaluate_decisions, evaluate_log


def changes_the_means(scores, k, turn):
    values = scores.mean
    values += 1


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda s, k, t: np.repeat(s.top(s.mean, 1), k), "twice"),
        (lambda s, k, t: np.argsort(-s.mean)[:k], "not in scores.items"),
        (lambda s, k, t: s.items, "1 to 2"),
        (lambda s, k, t: s.items[0], "a list"),
        (lambda s, k, t: None, "a list"),
        (lambda s, k, t: s.top(s.mean * np.nan, k), "NaN"),
        (changes_the_means, "read-only"),
        (palate.policies.UCB, "is a class"),
    ],
)
def test_wrong_picks_are_refused(likes, policy, message):
    with pytest.raises(ValueError, match=message):
        likes.recommend("ana", 2, candidates=likes.items[50:55], policy=policy)


class InTurn:
    def __init__(self):
        self.calls = 0

    def __call__(self, scores, k, turn):
        self.calls += 1
        return [scores.items[self.calls % len(scores.items)]]


def test_reading_a_propensity_leaves_a_policy_with_state_alone():
    bandit = palate.Bandit(range(3), policy=InTurn())
    choices = [bandit.choose() for _ in range(8)]
    assert [choice.propensity for choice in choices] == [1] * 8
    assert bandit.copy().choose().arm == bandit.choose().arm and bandit.policy.calls == 9


def test_a_random_subclass_is_not_taken_for_deterministic(likes):
    class Shaken(palate.policies.UCB):
        def __call__(self, scores, k, turn):
            return scores.top(turn.rng.random(len(scores.items)), k)

    assert likes.recommend("ana", 1, policy=Shaken()).propensity[0] < 0.1
    Shaken.chances = lambda self, scores, picks, turn: np.ones(len(scores.items))
    with pytest.raises(palate.InputError, match="one for each pick"):
        likes.recommend("ana", 1, policy=Shaken()).propensity.sum()


def test_reports_name_policies_and_use_the_given_model(world, rng, tmp_path):
    def last(scores, k, turn):
        return scores.items[-k:]

    options = {"protocols": ["warm-ranking"], "model": "pmf"}
    report = evaluate_log(world.log, policies=[last, "greedy"], **options)
    assert "The like model is pmf" in report.about and "last" in report.to_json()
    with pytest.raises(palate.InputError, match="baseline"):
        evaluate_log(world.log, policies={"popularity": last})
    arms = rng.integers(0, 2, 400)
    log = {"arm": arms, "reward": arms, "propensity": np.full(400, 0.5)}
    assert evaluate_decisions(log, [last]).sections[0].rows["hierarchical, last"]["snips"].mean in (
        0,
        1,
    )


def test_commands_import_a_policy_and_open_its_files_without_it(run, ratings_csv):
    Path("mine.py").write_text("def first(scores, k, turn):\n    return scores.items[:k]\n")
    run("fit", ratings_csv, "--policy", "mine.first")
    assert "Erased 3" in run("forget", "model.palate", 3)
    assert "--policy" in run("recommend", "model.palate", "ana", fails=True)
    printed = run("recommend", "model.palate", "ana", "-k", 1, "--policy", "mine.first", "--csv")
    assert printed.splitlines()[1].split(",")[2] == str(palate.read(ratings_csv).items[0])
