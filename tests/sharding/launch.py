"""Running scenarios in real processes that talk over loopback. A worker is a module of functions `(rank, folder)`."""

import json
import os
import socket
import subprocess
import sys
import traceback
from pathlib import Path

_SECONDS = 240


def launch(worker, size, folder, scenarios, environment=lambda rank, port: {}):
    """For each scenario, the traceback of every rank that failed or did not get that far."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    logs = [folder / f"log-{port}-{rank}" for rank in range(size)]
    processes = []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as stream:
                arguments = json.dumps([rank, size, port, str(folder), scenarios])
                processes.append(
                    subprocess.Popen(
                        [sys.executable, "-m", f"tests.sharding.{worker}", arguments],
                        env=os.environ | shared | environment(rank, port),
                        cwd=Path(__file__).parents[2],
                        stdout=stream,
                        stderr=stream,
                    )
                )
        for process in processes:
            process.wait(_SECONDS)
    finally:
        for process in processes:
            process.kill()
    outputs = [log.read_text() for log in logs]
    return {name: [text for text in outputs if f"passed {name}\n" not in text] for name in scenarios}


def serve(scenarios, join):
    """A rank that fails exits, which also ends the others' waiting."""
    rank, size, port, folder, names = json.loads(sys.argv[1])
    try:
        join(rank, size, port, Path(folder))
        for name in names:
            scenarios[name](rank, Path(folder))
            print(f"passed {name}", flush=True)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
