"""Logs, tables, ids and data sets."""
