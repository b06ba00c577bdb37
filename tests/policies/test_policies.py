import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import palate
from palate import policies
from palate.policies import Turn, propensities
from palate.policies.propensities import propensity
from palate.policies.scores import Scores


@pytest.fixture
def scores():
    mean, user_var = np.array([0.5, 0.45, 0.4, 0.3, 0.1]), np.array([0, 0.001, 0.09, 0.01, 0.04])
    return Scores.of(np.arange(10, 15), mean, user_var, np.full(5, 1e-4))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("greedy", lambda mean, std: mean),
        ("ucb:0.7", lambda mean, std: mean + 0.7 * std),
        ("entropy", lambda mean, std: mean + 0.5 * scipy.stats.norm(mean, std).entropy()),
        ("bayes-ucb", lambda mean, std: scipy.stats.norm(mean, std).ppf(0.9)),
        ("kl-ucb", lambda mean, std: mean + std * np.sqrt(2 * np.log(10))),
    ],
)
def test_index_policies_rank_by_their_formula(name, value, scores):
    expected = scores.items[np.argsort(-value(scores.mean, scores.std))]
    assert policies.resolve(name)(scores, 5, Turn(0, 0, 8)).tolist() == expected.tolist()


def test_kl_ucb_solves_the_bernoulli_bound(rng):
    scores = Scores.of(
        np.arange(30), rng.uniform(0.05, 0.9, 30), rng.uniform(1e-4, 0.01, 30), np.zeros(30)
    )
    scores.bounded = True

    def bound(p, variance):
        def excess(q):
            return p * (1 - p) / variance * scipy.stats.entropy([p, 1 - p], [q, 1 - q]) - np.log(10)

        return scipy.optimize.brentq(excess, p, 1 - 1e-12)

    expected = np.argsort([-bound(p, v) for p, v in zip(scores.mean, scores.user_var, strict=True)])
    assert policies.KLUCB()(scores, 30, Turn(0, 0, 8)).tolist() == expected.tolist()


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("name", [*policies.POLICIES, "epsilon-greedy:0.6", "mixed"])
def test_propensities_match_frequencies(name, k, scores):
    scores.new, scores.any_new = np.array([False, False, False, True, True]), True
    scores.item_var = np.where(scores.new, 0.09, 1e-4)
    mixed = policies.Mixed(policies.Balanced(), 0.2, spare=1)
    policy, turns = (
        mixed if name == "mixed" else policies.resolve(name),
        [Turn(1, key, 0) for key in range(3000)],
    )
    slates = np.array([policy(scores, k, turn) for turn in turns])
    assert all(len(set(slate)) == k for slate in slates)
    for slate, turn in zip(slates[:8], turns, strict=False):
        chances, estimated = propensities.propensity(policy, scores, slate, turn)
        seen = (slates == slate).mean(axis=0)
        error = np.sqrt(
            seen * (1 - seen) * (1 / len(turns) + estimated / propensities.PROPENSITY_DRAWS)
        )
        assert (np.abs(chances - seen) <= 4.5 * error + 2e-3).all()


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("k", "variety", "share"), [(1, 0, 0), (5, 0, 0), (4, 0.5, 0), (5, 0, 0.3), (2, 0.5, 0.3)]
)
def test_propensities_are_true_with_cold_items_on_offer(likes, named, k, variety, share):
    likes.add_items([f"new-{n}" for n in range(20)])
    policy = policies.Balanced(new=5)
    options = {"variety": variety, "policy": policies.Mixed(policy, share) if share else policy}
    slates = [
        likes.recommend("ana", k, id=f"d{n}" if named else None, **options) for n in range(1000)
    ]
    shown = np.array([list(map(str, slate)) for slate in slates])
    assert min(slate.propensity.min() for slate in slates[:20]) < 0.9
    for slate, own in zip(slates[:20], shown, strict=False):
        chances = slate.propensity
        error = np.sqrt(chances * (1 - chances) / len(slates))
        assert (np.abs((shown == own).mean(axis=0) - chances) <= 4.5 * error + 1e-9).all()
        assert not slate.estimated


def test_epsilon_applies_to_each_slot():
    scores = Scores.of(np.arange(1000), -np.arange(1000.0), np.ones(1000), np.ones(1000))
    slates = np.array(
        [policies.EpsilonGreedy(0.2)(scores, 5, Turn(0, key, 0)) for key in range(2000)]
    )
    assert (slates >= 5).mean(axis=0) == pytest.approx([0.2] * 5, abs=0.04)
    assert (slates >= 5).sum(axis=1).var() == pytest.approx(5 * 0.2 * 0.8, abs=0.12)


@pytest.mark.parametrize("shape", ["exponential", "inverse", "root"])
def test_decay_is_halfway_at_its_half_life(shape, scores):
    decay = policies.Decay(3.0, half_life=4, floor=1.0, shape=shape)
    assert (decay(0), decay(4), decay(10**12)) == pytest.approx((3, 2, 1), abs=1e-3)
    fading = policies.UCB(policies.Decay(3.0, shape=shape))
    assert [fading(scores, 1, Turn(0, 0, step))[0] for step in (0, 10**6)] == [12, 10]
    assert policies.from_json(policies.to_json(fading)) == fading


@pytest.mark.parametrize(
    "name", ["best", "ucb:x", "ucb:-1", "epsilon-greedy:2", "greedy:1", "ucb:nan"]
)
def test_bad_policies_are_refused(name):
    with pytest.raises(palate.InputError):
        palate.Recommender(policy=name)


def test_thompsons_draws_at_once_agree_with_asking_it_again(rec):
    class OneByOne(palate.policies.Thompson):
        """Not Palate's own, so its chances come from asking again."""

    gaps = []
    for user in range(12):
        quick = rec.recommend(user, 3, policy="thompson", id=str(user))
        policy, scores, picks, turn = quick.inputs
        slow = propensity(OneByOne(), scores, picks, turn).chances
        assert quick.estimated and policy.hits(scores, picks, turn, 1) is not None
        gaps += list((quick.propensity - slow) / np.sqrt((quick.propensity + slow) / 400))
    assert abs(np.mean(gaps)) < 3 / 6 and np.abs(gaps).max() < 4
