"""The command as a process of its own."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import paramkit as pk

COMMAND = [sys.executable, "-m", "paramkit"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's signals, terminals or /proc")


def python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, check=True
    )


def test_inspect_and_backends_import_nothing_heavy(tmp_path):
    pk.save({"w": np.ones(2)}, tmp_path / "w.pt")
    code = "import sys; from paramkit.cli import main; main(sys.argv[1:]); main(['backends']); print(*sys.modules)"
    modules = set(python(code, "inspect", tmp_path / "w.pt").stdout.splitlines()[-1].split())
    assert "paramkit.cli" in modules
    assert modules.isdisjoint(["rich", "ml_dtypes", "torch", "jax", "mindspore", "paddle", "mxnet"])


@on_linux
@pytest.mark.parametrize(
    ("ending", "status", "said"), [("pipe", 141, b""), ("interrupt", 130, b"error: interrupted\n")]
)
def test_ending_early_leaves_no_traceback(tmp_path, ending, status, said):
    pk.save({f"layer{i}.{'w' * 100}": np.ones(1) for i in range(3000)}, tmp_path / "w")
    with subprocess.Popen(
        [*COMMAND, "inspect", tmp_path / "w"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    ) as child:
        child.stdout.readline()
        if ending == "pipe":
            child.stdout.close()
        else:
            child.send_signal(signal.SIGINT)
            child.stdout.read()
        assert (child.stderr.read(), child.wait()) == (said, status)


@on_linux
def test_progress_appears_only_on_a_terminal(tmp_path):
    import pty

    pk.save({"w": np.ones(2)}, tmp_path / "w")
    command = [*COMMAND, "convert", tmp_path / "w", tmp_path / "w.pt"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Converting" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


@on_linux
def test_convert_holds_no_whole_tensor(tmp_path):
    weight = np.broadcast_to(np.float32(1), (8000, 6000))
    pk.save({"fc.weight": weight, "fc.bias": weight[:, 0]}, tmp_path / "w.pt")
    code = "import sys; from paramkit.cli import main; main(sys.argv[1:]); print(open('/proc/self/status').read())"
    status = python(code, "convert", tmp_path / "w.pt", tmp_path / "w.pdparams").stdout
    assert pk.open(tmp_path / "w.pdparams")["fc.weight"].shape == (6000, 8000)
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1000 < weight.nbytes
