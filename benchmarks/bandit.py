"""Contextual bandits

A table becomes a bandit with an arm for each class: 5,000 shuffled rows, standardised numbers,
one-hot categories, and a reward of 1 for the right class. MovieLens is the first 20 movies of
ml-100k at rank 20, in one pass over 737 users. Unscaled features are each multiplied by 0.01 to
1,000 and shifted. Every library starts each step from a NumPy vector. MABWiser runs LinUCB.
"""

import numpy as np

from benchmarks.common import DATA, SEEDS, Row, log, seconds
from palate import gaussian
from palate.data import tasks
from palate.evaluate.simulation import simulate
from palate.evaluate.studies.deep_bandits import TABLES

PACKAGES = ("vowpalwabbit", "mabwiser", "jax")


def regret(make, seeds=SEEDS, **settings):
    return np.mean([simulate(make(seed), seed, **settings).regrets.sum() for seed in seeds])


def unscaled(task, seed):
    rng, width = np.random.default_rng(seed), task.contexts.shape[1]
    return task._replace(
        contexts=task.contexts * 10 ** rng.uniform(-2, 3, width) + rng.normal(0, 100, width)
    )


def lin_ucb(task, alpha):
    """Its expected reward."""
    contexts, arms = (
        np.column_stack([task.contexts, np.ones(len(task.contexts))]),
        task.rewards.shape[1],
    )
    covariances, means, total = (
        np.tile(np.eye(contexts.shape[1]), (arms, 1, 1)),
        np.zeros((arms, contexts.shape[1])),
        0,
    )
    for x, rewards, expected in zip(contexts, task.rewards, task.expected, strict=True):
        arm = np.argmax(means @ x + alpha * np.sqrt(covariances @ x @ x))
        gaussian.kalman(means[arm], covariances[arm], x, float(rewards[arm]), 1.0)
        total += expected[arm]
    return total


def vowpal_wabbit(task, options):
    """Seconds a step, and mistakes."""
    import vowpalwabbit

    uniforms, arms, earned = (
        np.random.default_rng(0).random(len(task.rewards)).tolist(),
        range(task.rewards.shape[1]),
        [],
    )

    def play():
        model = vowpalwabbit.Workspace(f"{options} --quiet")
        earned.clear()
        for x, left, rewards in zip(task.contexts, uniforms, task.rewards, strict=True):
            line = "|s " + " ".join(f"f{at}:{value:.4f}" for at, value in enumerate(x.tolist()))
            lines = (
                [f"shared {line}", *(f"|a arm{arm}" for arm in arms)] if "adf" in options else None
            )
            for arm, chance in enumerate(model.predict(lines or line)):  # noqa: B007
                if (left := left - chance) <= 0:
                    break
            earned.append(int(rewards.item(arm)))
            if lines:
                lines[arm + 1] = f"0:{-earned[-1]}:{chance:.6f} {lines[arm + 1]}"
            model.learn(lines or f"{arm + 1}:{-earned[-1]}:{chance:.6f} {line}")

    return seconds(play) / len(uniforms), len(earned) - sum(earned)


def mabwiser(task):
    from mabwiser.mab import MAB, LearningPolicy

    arms = list(range(task.rewards.shape[1]))
    model = MAB(arms, LearningPolicy.LinUCB())
    model.fit(arms, task.rewards[arms, arms] * 1.0, task.contexts[arms])

    def play():
        for x, rewards in zip(task.contexts[:1000, None], task.rewards, strict=False):
            arm = model.predict(x)
            model.partial_fit([arm], [float(rewards[arm])], x)

    return seconds(play, 2) / 1000


def step(task, **settings):
    simulate(task.part(slice(400)), **settings)
    return seconds(lambda: simulate(task, **settings), 1 if settings else 5) / len(task.rewards)


def run():
    whole = {name: tasks.labelled(DATA / file) for name, file in TABLES.items()} | {
        "MovieLens": tasks.movielens(log("ml-100k"))
    }
    for (name, task), goal in zip(whole.items(), (100, 780, 860, 400), strict=True):
        clean = regret(lambda seed, task=task: task.shuffled(seed, 5000))
        more = regret(lambda seed, task=task: task.shuffled(seed, 5000), range(3, 23))
        measure = "Regret" if name == "MovieLens" else "Mistakes"
        yield Row(
            f"{measure}, {name}",
            f"≤ {goal}",
            f"{clean:.0f}; {more:.0f} over 20 other seeds",
            clean <= goal,
        )
        skewed = regret(lambda seed, task=task: unscaled(task.shuffled(seed, 5000), seed))
        moved = task._replace(rewards=100.0 * task.rewards + 7)
        rescaled = regret(lambda seed, task=moved: task.shuffled(seed, 5000)) / 100
        met = max(skewed, rescaled) <= 1.15 * clean
        yield Row(
            "… with unscaled features; rewards × 100 + 7",
            "within 15%",
            f"{skewed:.0f}; {rescaled:.0f}",
            met,
        )
    worlds = [tasks.noisy_clicks(seed=seed) for seed in range(10)]
    ours = np.mean(
        [
            w.expected.max(axis=1).sum() - simulate(w, seed).regrets.sum()
            for seed, w in enumerate(worlds)
        ]
    )
    clicks = {
        alpha: np.mean([lin_ucb(world, alpha) for world in worlds]) for alpha in (0.25, 0.5, 1)
    }
    for label, theirs in (
        ("at its usual α of 1", clicks[1]),
        ("at the best of three α", max(clicks.values())),
    ):
        measure = "Expected clicks in 20,000 noisy steps, ten worlds"
        yield Row(
            measure, f"≥ LinUCB's {label}", f"{ours:.0f} against {theirs:.0f}", ours >= theirs
        )
    found = {
        m: regret(lambda seed: tasks.nonlinear(seed=seed), model=m)
        for m in ("hierarchical", "filter", "laplace-last-layer", "linear")
    }
    yield Row(
        "Regret in the nonlinear world", "", ", ".join(f"`{m}` {r:.0f}" for m, r in found.items())
    )
    found = {
        rate: regret(lambda seed: tasks.drifting(seed=seed), forgetting=rate) for rate in (0, 0.005)
    }
    yield Row(
        "Regret in the drifting world",
        "",
        ", ".join(f"{r:.0f} at `forgetting={rate}`" for rate, r in found.items()),
    )

    shuttle = whole["shuttle"].shuffled(0, 5000)
    peers = [("MABWiser", step(shuttle), mabwiser(shuttle), 20)]
    for options in ("--cb_explore_adf --squarecb -q sa", "--cb_explore 7"):
        # In turns, since the machine's speed wanders.
        rounds = [(step(shuttle), *vowpal_wabbit(shuttle, options)) for _ in range(5)]
        mine, theirs, mistakes = np.median(rounds, axis=0)
        peers.append((f"Vowpal Wabbit `{options}` ({mistakes:.0f} mistakes)", mine, theirs, 2))
    for peer, mine, theirs, goal in peers:
        figures = f"{theirs / mine:.1f}×: {mine * 1e6:.1f} µs against {theirs * 1e6:.0f}"
        yield Row(
            "`choose` + `observe`, shuttle",
            f"≥ {goal}× faster than {peer}",
            figures,
            theirs >= goal * mine,
        )
    for model in ("ekf-subspace", "laplace-last-layer"):
        times = step(shuttle, model=model), step(whole["MovieLens"].shuffled(0), model=model)
        yield Row(
            f"A step of `{model}`, shuttle; MovieLens",
            "< 1 ms",
            "; ".join(f"{t * 1e3:.2f} ms" for t in times),
            max(times) < 1e-3,
        )
