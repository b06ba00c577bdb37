"""The small learned ranker over the signals, and its training. See docs/models/hybrid.md."""
