"""python -m benchmarks.report RESULTS: the tables and the chart of docs/performance.md, from a run's JSON lines."""

import json
import sys
from pathlib import Path

from benchmarks.inputs import LAYERS
from tests.support.kits import FRAMEWORKS

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- Generated from here on: python -m benchmarks.report build/benchmarks.jsonl -->\n"
TITLES = {
    "load": "Loading safetensors",
    "formats": "Each framework's own format",
    "porting": "Real models",
    "save": "Saving",
    "initialize": "Initialising",
    "set_data": "set_data",
    "reshard": "Sharded checkpoints",
    "scaling": "Ten times the size",
    "attrs": "Attributes",
    "trees": "Trees",
    "cli": "The command line",
    "imports": "Importing",
    "gpu": "GPU",
}


def best_peer(row):
    peers = {name: ms for name, ms in row["ms"].items() if name not in ("paramkit", "limit")}
    return min(peers.items(), key=lambda peer: peer[1], default=None)


def number(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def cell(row):
    ours, peer, limit = row["ms"]["paramkit"], best_peer(row), row["ms"].get("limit")
    text = f"{number(ours)} ms" + (f" (limit {number(limit)})" if limit else "")
    text += f", {row['mb']['paramkit']:,.0f} MB" if row["mb"]["paramkit"] >= 1 else ""
    return f"**{number(peer[1] / ours)}x** {text}" if peer else text


def table(rows):
    """One line per case and input, and one column per backend."""
    backends = [name for name in ("numpy", *FRAMEWORKS) if any(row["backend"] == name for row in rows)]
    cases = list(dict.fromkeys(row["case"] for row in sorted(rows, key=lambda row: row["size"] != "500MB")))
    lines = {}
    for row in sorted(rows, key=lambda row: (cases.index(row["case"]), list(LAYERS).index(row["size"]))):
        lines.setdefault((row["case"], row["size"]), dict.fromkeys(backends, ""))[row["backend"]] = cell(row)
    grid = [["Case", "Input", *backends], ["---"] * (2 + len(backends))]
    grid += [[*line, *cells.values()] for line, cells in lines.items()]
    return "".join("| " + " | ".join(cells) + " |\n" for cells in grid)


def tables(rows):
    suites = {title: [row for row in rows if row["suite"] == suite] for suite, title in TITLES.items()}
    return "".join(f"\n### {title}\n\n{table(chosen)}" for title, chosen in suites.items() if chosen)


def chart(rows):
    shown = [row for row in rows if (row["suite"], row["size"], row["case"]) == ("load", "500MB", "into a model")]
    scale = 380 / max(best_peer(row)[1] for row in shown)
    marks = ['<text x="10" y="20" font-weight="bold">Loading 500 MB into a live model, ms (shorter is better)</text>']
    for index, row in enumerate(shown):
        top = 36 + 46 * index
        marks.append(f'<text x="10" y="{top + 22}">{row["backend"]}</text>')
        for offset, colour, (name, ms) in (
            (0, "#1f6fb2", ("paramkit", row["ms"]["paramkit"])),
            (18, "#aab2bb", best_peer(row)),
        ):
            marks.append(f'<rect x="90" y="{top + offset}" width="{ms * scale:.0f}" height="16" fill="{colour}"/>')
            marks.append(f'<text x="{96 + ms * scale:.0f}" y="{top + offset + 13}">{ms:.0f} {name}</text>')
    size = f'width="640" height="{40 + 46 * len(shown)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *marks, "</svg>\n"])


if __name__ == "__main__":
    found = map(json.loads, Path(sys.argv[1]).read_text().splitlines())
    latest = list({(r["suite"], r["backend"], r["size"], r["case"]): r for r in found if r["size"] != "smoke"}.values())
    page = DOCS / "performance.md"
    page.write_text(page.read_text().partition(MARK)[0] + MARK + tables(latest))
    (DOCS / "performance.svg").write_text(chart(latest))
