"""`Recommender`, and the state behind it: histories, beliefs, cold items and explanations."""
