"""Runs the manual's snippets, each in the environments that have what it needs."""

import ast
import os
import re
import shlex
import subprocess
import sys
from inspect import ismodule
from pathlib import Path

import numpy as np
import pytest

import paramkit as pk
from paramkit.cli import main

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
IMPORTS = "import numpy as np\nimport paramkit as pk\n"
BACKENDS = {name: name for name in ("torch", "jax", "mindspore", "paddle", "mxnet")}
BACKENDS |= {"transformers": "torch", "flax": "jax", "optax": "jax", "equinox": "jax"}


def fenced(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block with the backends that it needs: those it imports, and those of the blocks whose names it uses."""
    needed_by_name, found = {}, []
    for code in fenced(page, "python"):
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


def printed(page):
    """A text block straight after another block is its output."""
    return re.findall(r"^```\n\n```text\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def cases():
    for page in PAGES:
        found = blocks(page)
        for needs in sorted({tuple(sorted(needs)) for _, needs in found}):
            codes = [code for code, own in found if own <= set(needs)]
            outputs = printed(page) if len(codes) == len(found) else []
            yield pytest.param(codes, outputs, marks=pytest.mark.needs(*needs), id="-".join([page.stem, *needs]))


@pytest.mark.parametrize(("codes", "outputs"), list(cases()))
def test_the_snippets_run(codes, outputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "snippets"}
    for code in [IMPORTS, *codes]:
        exec(code, names)
    text = capsys.readouterr().out
    for output in outputs:
        assert output in text


@pytest.mark.needs("torch")
@pytest.mark.parametrize("code", [pytest.param(code, id=page.stem) for page in PAGES for code in fenced(page, "py")])
def test_the_snippets_for_two_ranks_run(code, tmp_path):
    """They are fenced as `py`, and the others as `python`."""
    store = (tmp_path / "store").as_uri()
    join = f"dist.init_process_group('gloo', {store!r}, rank=int(sys.argv[1]), world_size=2)"
    # torch aborts if Python shuts down while a gloo thread frees a tensor (pytorch/pytorch#190489).
    leave = "dist.barrier(); os._exit(0)"
    program = f"import os, sys, torch.distributed as dist\n{IMPORTS}{join}\n{code}{leave}"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment["PYTHONPATH"] = str(Path(pk.__file__).parents[1])
    ranks = [subprocess.Popen([sys.executable, "-c", program, rank], cwd=tmp_path, env=environment) for rank in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The files that the manual's commands name."""
    monkeypatch.chdir(tmp_path)
    table = np.zeros((1000, 64), "float32")
    layers = {
        f"h.{index}.fc.{name}": np.zeros(shape, "float32")
        for index in range(12)
        for name, shape in [("weight", (64, 64)), ("bias", (64,))]
    }
    model = {"embed.weight": table, "head.weight": table, **layers}
    pk.save(model | {"step": 500}, "model.pt")
    pk.save({"model": model, "step": 500}, "run.pt")
    for name in "model.pdparams", "old.params", "a.pt", "b.ckpt", "hub.safetensors":
        pk.save(layers, name, source_convention="torch")


def test_the_commands_run(files):
    """In order, since some read what others wrote. A local file stands in for the Hub, which `installed` reaches."""
    lines = [line for page in PAGES for code in fenced(page, "sh") for line in code.splitlines()]
    commands = [line for line in lines if line.startswith("paramkit ")]
    assert len(commands) > 8
    for command in commands:
        assert main(shlex.split(re.sub(r"hf://\S+", "hub.safetensors", command))[1:]) == 0, command


def test_the_console_shows_real_output(files, capsys):
    (session,) = [code for page in PAGES for code in fenced(page, "console")]
    command, _, output = session.partition("\n")
    assert main(shlex.split(command.removeprefix("$ paramkit"))) == 0
    assert capsys.readouterr().out == output


def test_every_option_of_the_command_line_is_described(capsys):
    page = (DOCS / "command-line.md").read_text()
    for command in "inspect", "convert", "diff", "verify", "backends":
        main([command, "--help"])
        assert set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) <= {"--help", *re.findall(r"--[a-z-]+", page)}


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: paramkit\.(\w+)$", (DOCS / "api.md").read_text(), re.MULTILINE)
    members = {member for name in listed if ismodule(module := getattr(pk, name)) for member in dir(module)}
    assert set(pk.__all__) <= {*listed, *members}


def test_the_messages_on_the_errors_page_are_real():
    strings = "\n".join(
        node.value
        for path in (ROOT / "paramkit").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    page = (DOCS / "errors.md").read_text()
    messages = re.findall(r"^\| `([^`]+)` \|", page.partition("## ")[2], re.MULTILINE)
    assert len(messages) > 20
    assert [message for message in messages if message not in strings] == []
