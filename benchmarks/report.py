"""Measured comparisons, and the file that keeps them."""

from dataclasses import dataclass
from pathlib import Path

RESULTS = Path(__file__).with_name("results.md")
INTRODUCTION = """# Benchmark results

`python -m benchmarks --save` writes this file. [Performance](../docs/performance.md) describes the machine and the
method, and explains the rows that miss their targets.
"""


@dataclass(frozen=True)
class Row:
    work: str
    ours: float
    against: str  # a peer or a limit, measured in the same run
    theirs: float
    unit: str
    target: float | None = None  # for ours / theirs
    at_most: bool = False  # the target is a ceiling, as for memory and start-up time
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def met(self) -> bool:
        return self.target is None or (self.ratio <= self.target if self.at_most else self.ratio >= self.target)

    def __str__(self) -> str:
        sign, verdict = "<=" if self.at_most else ">=", "" if self.met else " **missed**"
        target = "" if self.target is None else f"{sign} {self.target:g}{verdict}"
        cells = [self.work, f"{_figure(self.ours)} {self.unit}", self.against, _figure(self.theirs)]
        return f"| {' | '.join([*cells, f'{self.ratio:.2f}', target, self.note])} |"


HEADER = "| Work | hpcreader | Against | Its figure | Ratio | Target | Note |\n|---|---|---|---|---|---|---|"


def saved() -> dict[str, str]:
    """The table of each suite."""
    sections = RESULTS.read_text().split("\n## ")[1:] if RESULTS.exists() else []
    return {suite: table.strip() for suite, _, table in (section.partition("\n") for section in sections)}


def save(suite: str, rows: list[Row]) -> None:
    tables = saved() | {suite: "\n".join([HEADER, *map(str, rows)])}
    RESULTS.write_text(INTRODUCTION + "".join(f"\n## {suite}\n\n{table}\n" for suite, table in tables.items()))


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"
