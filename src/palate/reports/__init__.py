"""Findings as tables and plots, and the page that shows them."""
