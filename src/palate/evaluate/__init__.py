"""Protocols, metrics and reports."""

from palate.evaluate.decisions import evaluate_decisions
from palate.evaluate.logs import evaluate_log
from palate.reports.report import Report

__all__ = ["Report", "evaluate_decisions", "evaluate_log"]
