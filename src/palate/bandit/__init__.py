"""`Bandit`, its arms, its pending decisions, and logs of decisions."""
