import json
from typing import NamedTuple

import pytest

from paramkit.cli import main


def _no_constant(text):
    raise AssertionError(f"{text} is not strict JSON")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_no_constant)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in a temporary folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARAMKIT_TRACEBACK", "1")
    return lambda *arguments: Ran(main(list(map(str, arguments))), *capsys.readouterr())
