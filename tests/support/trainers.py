"""Training in real processes, as a launcher on one machine starts them."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager


@contextmanager
def launched(command, ranks=1, prelude=""):
    """Yield the processes of `robomix COMMAND...`. Each first runs the Python code `prelude`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    group |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    code = f"{prelude}\nfrom robomix.cli import main\nmain()"
    with ExitStack() as stack:
        processes = []
        for rank in map(str, range(ranks)):
            own = group | {"RANK": rank, "LOCAL_RANK": rank} if ranks > 1 else {}
            process = subprocess.Popen(
                [sys.executable, "-c", code, *map(str, command)],
                env=os.environ | own | {"OMP_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def outcomes(processes):
    """Wait for each process, and return its exit code, stdout and stderr."""
    printed = [process.communicate(timeout=300) for process in processes]
    return [(p.returncode, *texts) for p, texts in zip(processes, printed, strict=True)]


def wait_for_a_step(process):
    """Return once the main process has shown a row of metrics."""
    seen = []
    for line in process.stderr:
        if line.startswith("step"):
            return
        seen.append(line)
    raise AssertionError("".join(seen))
