"""A log as plain rows, to compare."""


def rows(log):
    return sorted(zip(log.users.tolist(), log.items.tolist(), log.ratings.tolist(), strict=True))
