"""A generated shop with habits, orders that go together, sequels and a fad every 45 days."""

import numpy as np

from palate.store import files

DAY, START, DAYS, ITEMS = 86_400, 1.6e9, 200, 400
MILK, FAD = 0, 399
WORDS = ["red", "blue", "green", "tin", "wool", "oak", "glass", "paper", "lace", "clay"]


def orders(users=400, seed=0):
    """Item 2n goes with 2n + 1, the next order has n + 100, and even users buy milk every two weeks."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        aisle, sequels = user % 10, []
        for day in range(int(rng.integers(14)), DAYS, 14):
            first = 10 * aisle + 2 * int(rng.integers(1, 5))
            items = {first, first + 1, int(rng.integers(200, 390)), *sequels}
            items |= {MILK} if user % 2 == 0 else set()
            items |= {FAD - (DAYS - day) // 45} if rng.random() < 0.3 else set()
            time, sequels = START + day * DAY + user, [first + 100]
            rows += [(user, item, time, f"{user}-{day}") for item in sorted(items)]
    return dict(
        zip(("user", "item", "time", "order"), map(list, zip(*rows, strict=True)), strict=True)
    )


def titles():
    names = [
        f"{WORDS[item % 100 // 10] if item < 200 else 'plain'} thing {item}"
        for item in range(ITEMS)
    ]
    return {"item": list(range(ITEMS)), "title": names}


def checksum(rec):
    """Of all that a recommender would save."""
    return files.header_of(files.to_bytes(rec.state()))["crc32"]
