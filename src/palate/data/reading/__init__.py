"""Files and frames as logs, tables of attributes and decisions. See docs/guides/reading.md."""
