"""Simulated logs whose target value is known, for tests and benchmarks."""

import numpy as np

import palate

# Rows, click rate, and the chance that the log shows the target's arm in each of two contexts.
WORLDS = {
    "common clicks, mild weights": (2000, 0.3, (0.5, 0.25)),
    "1% clicks, mild weights": (10_000, 0.01, (0.5, 0.25)),
    "common clicks, weights up to 100": (10_000, 0.3, (0.5, 0.01)),
    "1% clicks, weights up to 100": (20_000, 0.01, (0.5, 0.01)),
    "1% clicks, every weight 100": (50_000, 0.01, (0.01, 0.01)),
    "90% clicks, weights up to 100": (10_000, 0.6, (0.5, 0.01)),
}


def coverage(world, method, logs):
    """The shares of logs whose interval, and whose normal interval, hold the truth; and their widths' ratio."""
    rows, rate, shown = WORLDS[world]
    rng, found = np.random.default_rng(0), []
    for _ in range(logs):
        context = rng.integers(0, 2, rows)
        chance = np.array(shown)[context]
        matches = rng.random(rows) < chance
        rewards = rng.random(rows) < np.where(matches, rate * (0.5 + context), rate / 2)
        logged = np.where(matches, chance, 1 - chance)
        worth = palate.estimate(rewards, logged, matches, method)
        weights = matches / logged
        terms = (
            weights * rewards
            if method == "ips"
            else weights * (rewards - (worth.value or 0)) / weights.mean()
        )
        reach = 1.96 * terms.std() / np.sqrt(rows)
        found.append(
            (
                worth.low <= rate <= worth.high,
                abs(worth.value - rate) <= reach,
                worth.high - worth.low,
                2 * reach,
            )
        )
    ours, normal, width, normal_width = np.mean(found, axis=0)
    return ours, normal, width / normal_width
