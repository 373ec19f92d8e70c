"""Every race's ratios as bars, in SVG. It paints its own ground, to suit any page."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from benchmarks.report import by_workload
from benchmarks.results import Results
from benchmarks.targets import target

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 720, 130, 130, 64, 21
_STYLE = """
svg { font: 13px system-ui, sans-serif }
.ground { fill: #fff } text { fill: #1f2328 } .title { font-weight: 600 }
.grid { stroke: #d8dee4 } .even { stroke: #656d76 } .target { stroke: #1f2328; stroke-width: 2 }
.met { fill: #2f81f7 } .missed { fill: #e08a1e }
@media (prefers-color-scheme: dark) {
  .ground { fill: #0d1117 } text { fill: #e6edf3 }
  .grid { stroke: #30363d } .even { stroke: #8d96a0 } .target { stroke: #e6edf3 }
}
"""


@dataclass(frozen=True)
class _Bar:
    label: str
    ratio: float
    target: float = 1.0


def svg(results: Results) -> str:
    groups = _groups(results)
    ends = (max(bar.ratio, bar.target) for bars in groups.values() for bar in bars)
    most = math.ceil(max(ends, default=1))
    scale = (_WIDTH - _LEFT - _RIGHT) / most
    title = "Skerry's speed, as a multiple of each peer's"
    key = f"{results.processor}, {results.threads} threads. A tick marks the target."
    shapes, top = [_text(12, 22, title, 'class="title"'), _text(12, 42, key)], _TOP
    for name, bars in groups.items():
        shapes.append(_text(12, top + 10, name, 'class="title"'))
        top += _ROW
        shapes += _grid(top, top + len(bars) * _ROW, most, scale)
        for bar in bars:
            shapes += _bar(bar, top, scale)
            top += _ROW
        top += _ROW + 6
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" '
            f'viewBox="0 0 {_WIDTH} {top}" role="img">',
            f"<title>{escape(title)}</title>",
            f"<style>{_STYLE}</style>",
            f'<rect class="ground" width="{_WIDTH}" height="{top}" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _groups(results: Results) -> dict[str, list[_Bar]]:
    groups = {
        f"llama.cpp, {race.isa}": [
            _Bar(workload.name, heat.seconds.ratio, target(workload.name, race.isa))
            for workload, heat in by_workload(race.heats)
        ]
        for race in results.races.values()
    }
    for workload, duels in by_workload(results.libraries):
        for library, duel in duels.items():
            groups.setdefault(library, []).append(_Bar(workload.name, duel.ratio))
    return groups


def _grid(top: int, bottom: int, most: int, scale: float) -> Iterator[str]:
    for multiple in range(0, most + 1, math.ceil(most / 12)):
        x = _LEFT + multiple * scale
        yield _upright(x, top, bottom, "even" if multiple == 1 else "grid")
        yield _text(x, bottom + 13, f"{multiple}x", 'text-anchor="middle" font-size="11"')


def _bar(bar: _Bar, top: int, scale: float) -> Iterator[str]:
    met = bar.ratio >= bar.target
    verdict = "" if met else ", slower" if bar.ratio < 1 else f", under {bar.target:g}x"
    size = f'width="{bar.ratio * scale:.1f}" height="{_ROW - 7}"'
    yield _text(_LEFT - 8, top + 15, bar.label, 'text-anchor="end"')
    yield f'<rect class="{"met" if met else "missed"}" x="{_LEFT}" y="{top + 3.5}" {size}/>'
    yield _upright(_LEFT + bar.target * scale, top + 1, top + _ROW - 1, "target")
    end = _LEFT + max(bar.ratio, bar.target) * scale
    yield _text(end + 6, top + 15, f"{bar.ratio:.2f}x{verdict}")


def _upright(x: float, top: int, bottom: int, style: str) -> str:
    return f'<path class="{style}" d="M{x:.1f} {top}V{bottom}"/>'


def _text(x: float, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(words)}</text>'
