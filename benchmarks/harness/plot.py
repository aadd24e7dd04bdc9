"""The results as plain SVG: a panel of bars for each workload, with whiskers from least to most."""

from __future__ import annotations

from html import escape

from benchmarks.harness.report import heading, number
from benchmarks.harness.results import Outcome, Result, Session

WIDTH, LEFT, BAR_WIDTH, ROW = 860, 170, 500, 22
OURS, THEIRS, INK = "#1f6feb", "#aab2bd", "#1f2328"


def plot(session: Session) -> str:
    shapes: list[str] = []
    top = 28
    for result in session.results:
        shapes += _panel(result, top)
        top += ROW * (len(result.outcomes) + 2)
    shapes.append(_text(16, top, session.machine, 'font-size="11"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + 16}" '
            f'font-family="sans-serif" font-size="13" fill="{INK}" role="img">',
            "<title>Benchmark results</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(result: Result, top: int) -> list[str]:
    most = max((value for outcome in result.outcomes.values() for value in outcome.values()), default=0)
    shapes = [_text(16, top, heading(result), 'font-weight="bold"')]
    for row, (name, outcome) in enumerate(result.outcomes.items(), 1):
        shapes.append(_text(LEFT - 8, top + row * ROW, name, 'text-anchor="end"'))
        shapes += _bar(name, outcome, top + row * ROW, BAR_WIDTH / (most or 1))
    return shapes


def _bar(name: str, outcome: Outcome, baseline: int, pixels: float) -> list[str]:
    median, memory = outcome.median(), outcome.median("memory_mb")
    if median is None:
        return [_text(LEFT, baseline, "failed" if outcome.failed else "not run")]
    low, high = (LEFT + pixels * pick(outcome.values()) for pick in (min, max))
    colour = OURS if name.startswith("streamshard") else THEIRS
    label = number(median) + ("" if memory is None else f" ({number(memory)} MB)")
    return [
        f'<rect x="{LEFT}" y="{baseline - 13}" width="{median * pixels:.1f}" height="17" fill="{colour}"/>',
        f'<path d="M{low:.1f} {baseline - 4.5}H{high:.1f}" stroke="{INK}"/>',
        _text(high + 8, baseline, label),
    ]


def _text(x: float, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(words)}</text>'
