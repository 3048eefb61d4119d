"""python -m tests.support_table RESULTS: docs/support.md's tables, from the conformance suite's results."""

import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

PAGE = Path(__file__).parents[1] / "docs" / "support.md"
MARK = "<!-- Generated from here on: nox -s docs -->\n"
BACKENDS = ["numpy", "torch", "jax", "mindspore", "paddle", "mxnet"]
IDS = {"jax": {"jax", "nnx", "linen", "equinox"}}  # what stands for a backend in a test's id


def tables(results):
    outcomes, gaps = defaultdict(Counter), set()
    for backend in BACKENDS:
        path = next(results.glob(f"{backend}*.xml"), None) or sys.exit(f"run the {backend} session first")
        for case in ElementTree.parse(path).iter("testcase"):
            area = re.search(r"conformance\.test_(\w+)", case.get("classname"))
            if not area or IDS.get(backend, {backend}).isdisjoint(re.split(r"[\[\]-]", case.get("name"))):
                continue
            skipped = case.find("skipped")
            failed = case.find("failure") is not None or case.find("error") is not None
            outcomes[area[1], backend]["FAILS" if failed else "yes" if skipped is None else "gap"] += 1
            if skipped is not None:
                gaps.add((backend, area[1], skipped.get("message")))
    if not outcomes:
        sys.exit("the results hold no conformance test")
    lines = ["", "| Area | " + " | ".join(BACKENDS) + " |", "|---" * (1 + len(BACKENDS)) + "|"]
    for area in sorted({area for area, _ in outcomes}):
        lines.append(f"| {area.replace('_', ' ')} | " + " | ".join(_cell(outcomes[area, b]) for b in BACKENDS) + " |")
    lines += ["", "## Gaps", "", "| Backend | Area | Why |", "|---|---|---|"]
    lines += [f"| {backend} | {area.replace('_', ' ')} | {why} |" for backend, area, why in sorted(gaps)]
    return "\n".join(lines) + "\n"


def _cell(counts):
    return "FAILS" if counts["FAILS"] else "with gaps" if counts["gap"] else "yes" if counts else "no layers"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + tables(Path(sys.argv[1])))
