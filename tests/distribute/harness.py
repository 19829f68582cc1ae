"""Real servers and real task processes, all on 127.0.0.1."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.scripts import ROOT

# The limit on waits that are meant to succeed. Only a failing test ever uses it up.
LONG = 60


def need(found, reason):
    """Skip without a service, or fail where services are required."""
    if not found:
        (pytest.fail if os.environ.get("EAGERCY_REQUIRE_SERVICES") == "1" else pytest.skip)(reason)
    return found


def until(condition):
    deadline = time.monotonic() + LONG
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


class Server:
    """A server of the tests' own. `admin` reaches it through a Unix socket, whatever guards its port."""

    def __init__(self, directory, *options, tls=False, password=None):
        binary = need(shutil.which("valkey-server") or shutil.which("redis-server"), "no valkey-server or redis-server")
        need(importlib.util.find_spec("redis"), "the redis extra is not installed")
        import redis

        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.socket = directory / "s"
        self._directory = directory
        self._command = [binary, "--bind", "127.0.0.1", "--save", "", "--hz", "100", "--unixsocket", self.socket]
        self._command += ["--port", "0", "--tls-port"] if tls else ["--port"]
        self._command += [str(self.port), *options, *(["--requirepass", password] if password else [])]
        self.admin = redis.Redis(unix_socket_path=str(self.socket), password=password, protocol=2)
        self.start()

    def start(self):
        log = self._directory / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(self._command, cwd=self._directory, stdout=output, stderr=output)
        until(lambda: "ready to accept" in log.read_text().lower() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.admin.close()

    def await_waiters(self, count=1):
        until(lambda: self.admin.info("clients")["blocked_clients"] >= count)

    def await_listeners(self, count):
        until(lambda: len(self.admin.pubsub_channels()) == count)


class Task:
    """A process that joins a job as `c`, prints "joined", and runs `body`."""

    def __init__(self, body, *args):
        source = (
            "import sys, time\nfrom eagercy.distribute import Coordinator\n"
            f"c = Coordinator(*{args!r})\nprint('joined', flush=True)\n{body}"
        )
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-W", "ignore:This process:DeprecationWarning", "-c", source],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def expect(self, line):
        assert self.process.stdout.readline().strip() == line
        return self

    def finish(self):
        """The exit status and the output."""
        output, _ = self.process.communicate(timeout=LONG)
        return self.process.returncode, output

    def kill(self):
        with self.process:
            self.process.kill()
