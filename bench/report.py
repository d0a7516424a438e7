"""The benchmarks' tables, and the chart of bench/compare.py."""

from dataclasses import dataclass, field
from html import escape
from statistics import median

from engines import OURS


@dataclass
class Row:
    """What one quantity came to in each round: for us, and for what we are compared with."""

    values: dict[str, list[float]] = field(default_factory=dict)
    shares: list[float] = field(default_factory=list)  # of the machine's limit

    def add(self, engine: str, value: float) -> None:
        self.values.setdefault(engine, []).append(value)

    @property
    def others(self) -> list[str]:
        """The fastest first."""
        return sorted(set(self.values) - {OURS}, key=lambda engine: -median(self.values[engine]))

    def ratio(self, engine: str, of: str = OURS) -> float:
        """The median of each round's own, so that a slow spell of the machine cancels out."""
        return median(a / b for a, b in zip(self.values[of], self.values[engine], strict=True))


def figure(value: float) -> str:
    return f"{value:.3g}" if value < 999.5 else f"{value:,.0f}"


def spread(values: list[float]) -> str:
    extremes = f" ({figure(min(values))} to {figure(max(values))})" if len(values) > 1 else ""
    return figure(median(values)) + extremes


def markdown(head: list[str], rows: list[list[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in [head, *rows])
    return "\n".join([first, "|---" * len(head) + "|", *others])


def table(rows: dict[str, Row]) -> str:
    lines = []
    for name, row in rows.items():
        share = f"{median(row.shares):.0%}" if row.shares else ""
        others = "; ".join(f"{engine}: {spread(row.values[engine])}" for engine in row.others)
        ratio = f"{row.ratio(row.others[0]):.2f}" if row.others else ""
        lines.append([name, spread(row.values[OURS]), share, others, ratio])
    return markdown(["", OURS, "Share of the limit", "Against", "Ours over the first"], lines)


def chart(rows: dict[str, Row], title: str) -> str:
    """An SVG with a bar for us and one for the fastest peer, each pair on its own scale."""
    left, longest, pitch = 190, 330, 44
    parts = [f'<text x="12" y="22" font-weight="bold">{escape(title)}</text>']
    for number, (name, row) in enumerate(rows.items()):
        top = 40 + number * pitch
        bars = {engine: median(row.values[engine]) for engine in [OURS, *row.others[:1]]}
        parts.append(f'<text x="{left - 10}" y="{top + 20}" text-anchor="end">{escape(name)}</text>')
        for place, (engine, value) in enumerate(bars.items()):
            width, y = longest * value / max(bars.values()), top + 17 * place
            colour = "#0969da" if engine == OURS else "#afb8c1"
            parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{left + width + 6:.0f}" y="{y + 12}">{value:.1f} {escape(engine)}</text>')
    size = f'width="740" height="{44 + len(rows) * pitch}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
