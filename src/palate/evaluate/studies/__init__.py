"""The two papers' studies."""
