"""A report, saved as a page and as JSON."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from palate.reports.results import Section
from palate.store.files import replacing


@dataclass(frozen=True)
class Recommendation:
    action: str
    is_clear: bool  # whether the evidence for it is beyond chance
    reason: str

    @classmethod
    def of(cls, leader: str, is_clear: bool, reason: str) -> Recommendation:
        return cls(f"{'Use' if is_clear else 'Lean towards'} {leader}", is_clear, reason)

    @property
    def sureness(self) -> str:
        return "The evidence is clear." if self.is_clear else "The evidence is not conclusive."

    def __str__(self) -> str:
        return f"{self.action}. {self.sureness} {self.reason}"


@dataclass(repr=False)
class Report:
    title: str
    about: str
    sections: list[Section]
    recommendation: Recommendation | None = field(default=None, kw_only=True)

    def __getitem__(self, key: str) -> Section:
        return {section.key: section for section in self.sections}[key]

    def __repr__(self) -> str:
        parts = (f"{one.title} ({one.key!r}). {one.method} {one.verdict}" for one in self.sections)
        return "\n\n".join([str(self.recommendation or self.title), self.about, *parts])

    def to_json(self) -> str:
        # JSON has no infinity, which is where an interval from one sample ends.
        plain = json.loads(
            json.dumps(dataclasses.asdict(self), default=str), parse_constant=lambda _: None
        )
        return json.dumps(plain, indent=1)

    def save(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write one self-contained HTML page, and the same figures as JSON beside it."""
        from palate.reports.page import to_html

        paths = Path(path).with_suffix(".html"), Path(path).with_suffix(".json")
        for target, text in zip(paths, (to_html(self), self.to_json()), strict=True):
            with replacing(target) as scratch:
                scratch.write_text(text, encoding="utf-8")
        return paths
