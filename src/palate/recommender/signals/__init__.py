"""Cheap evidence about what a user will like, one kind a file. See docs/models/hybrid.md."""
