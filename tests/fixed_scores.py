from palate.policies.scores import Scores


class FixedScores(Scores):
    """Scores that are all known already, with independent draws."""

    def __init__(self, items, mean, user_var, item_var):
        self.items, self.mean, self.user_var, self.item_var = items, mean, user_var, item_var
