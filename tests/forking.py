"""Runs Python commands in forks of one process that has imported the heavy libraries already.

Each is still a process of its own, with its own folder, environment and exit status, in which nothing of
ours or of a host is loaded yet. A variable that a library reads as it is imported needs ``python`` instead.
"""

import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache
from importlib import import_module
from pathlib import Path

LIBRARIES = "torch._dynamo torchvision timm open_clip pandas sklearn.datasets sklearn.metrics scipy.stats"
_asking = threading.Lock()


@cache
def _server():
    return subprocess.Popen(
        [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


class Fork:
    """As much of ``Popen`` as the tests need. It leads a process group, as under a shell."""

    def __init__(self, arguments, cwd, environment):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        request = [list(map(str, arguments)), str(cwd or Path.cwd()), environment, self._scratch.name]
        with _asking:
            print(json.dumps(request), file=_server().stdin, flush=True)
            self.pid = int(_server().stdout.readline())

    def communicate(self, timeout=900):
        deadline, status = time.monotonic() + timeout, self._folder / "status"
        while not (status.exists() and status.read_text()):
            if time.monotonic() > deadline:
                os.killpg(self.pid, signal.SIGKILL)
                raise TimeoutError
            time.sleep(0.01)
        self.returncode = int(status.read_text())
        self.stdout, self.stderr = ((self._folder / name).read_text() for name in "12")
        return self.stdout, self.stderr


def _serve():
    """Returns only in a fork, with the command that it is to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if os.fork():
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        arguments, cwd, environment, folder = json.loads(line)
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            Path(folder, "status").write_text(str(status))
            os._exit(0)
        os.setsid()
        print(os.getpid(), flush=True)
        for stream, path in enumerate([os.devnull, f"{folder}/1", f"{folder}/2"]):
            os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), stream)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
        return arguments
    sys.exit()


if __name__ == "__main__":
    del sys.path[0]
    gc.disable()
    for library in LIBRARIES.split():
        import_module(library)
    gc.freeze()  # Or each fork would spend a second collecting them as it ends.
    gc.enable()
    first, *rest = _serve()
    sys.path.insert(0, str(Path.cwd() if first.startswith("-") else Path(first).parent))
    sys.argv = rest if first.startswith("-") else [first, *rest]
    if first == "-m":
        runpy._run_module_as_main(rest[0])
    elif first == "-c":
        exec(rest[0], {"__name__": "__main__"})
    else:
        runpy.run_path(first, run_name="__main__")
