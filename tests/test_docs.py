"""Runs every ```python block of the manual, each in the environments that have what it needs."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BACKENDS = {name: name for name in ("torch", "jax", "mindspore", "paddle", "mxnet")}
BACKENDS |= {"transformers": "torch", "flax": "jax", "optax": "jax", "equinox": "jax"}


def blocks(page):
    """Each block with the backends that it needs: those it imports, and those of the blocks whose names it uses."""
    needed_by_name, found = {}, []
    for code in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        nodes = list(ast.walk(ast.parse(code)))
        modules = re.findall(r'^\s*(?:from|import) (\w+)|backend="(\w+)"', code, re.MULTILINE)
        needs = {BACKENDS[word] for pair in modules for word in pair if word in BACKENDS}
        bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        imported = {(node.asname or node.name).split(".")[0] for node in nodes if isinstance(node, ast.alias)}
        for name in {node.id for node in nodes if isinstance(node, ast.Name)} - bound - imported:
            needs |= needed_by_name.get(name, set())
        needed_by_name |= dict.fromkeys(bound | (imported - {"pk", "np"}), frozenset(needs))
        found.append((code, needs))
    return found


def cases():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        found = blocks(page)
        for needs in sorted({tuple(sorted(needs)) for _, needs in found}):
            codes = [code for code, own in found if own <= set(needs)]
            yield pytest.param(codes, marks=pytest.mark.needs(*needs), id="-".join([page.stem, *needs]))


@pytest.mark.parametrize("codes", list(cases()))
def test_the_snippets_run(codes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "snippets"}
    exec("import numpy as np\nimport paramkit as pk", names)
    for code in codes:
        exec(code, names)


def test_the_messages_on_the_errors_page_are_real():
    strings = "\n".join(
        node.value
        for path in (ROOT / "paramkit").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    page = (ROOT / "docs" / "errors.md").read_text()
    messages = re.findall(r"^\| `([^`]+)` \|", page.partition("## ")[2], re.MULTILINE)
    assert len(messages) > 20
    assert [message for message in messages if message not in strings] == []
