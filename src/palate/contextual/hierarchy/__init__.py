"""The default contextual model. See docs/models/hierarchical.md."""
