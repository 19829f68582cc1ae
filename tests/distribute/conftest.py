import contextlib
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from eagercy.distribute import Coordinator
from tests.distribute.harness import LONG, Server, Task


@contextlib.contextmanager
def running_server(*options, **keywords):
    # Not tmp_path, which can be too long for a Unix socket.
    with tempfile.TemporaryDirectory() as directory:
        server = Server(Path(directory), *options, **keywords)
        try:
            yield server
        finally:
            server.kill()


@pytest.fixture(scope="session")
def shared_server():
    with running_server() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.admin.flushall()
    return shared_server


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def own_server(cleanup):
    """Start a server that the test may configure or kill."""
    return lambda *options, **keywords: cleanup.enter_context(running_server(*options, **keywords))


@pytest.fixture
def job():
    return uuid.uuid4().hex


@pytest.fixture
def background():
    """Run a call in a thread and give its future."""
    pool = ThreadPoolExecutor(8)
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def join(request, job, cleanup):
    """Make a task in this process."""

    def make(task_id, num_tasks, heartbeat_timeout=LONG, *, url=None, job=job):
        url = url or request.getfixturevalue("server").url
        coordinator = Coordinator(url, job, task_id, num_tasks, heartbeat_timeout)
        cleanup.callback(coordinator.close)
        return coordinator

    return make


@pytest.fixture
def spawn(server, job, cleanup):
    """Make a task in a process of its own."""

    def make(body, task_id, num_tasks, heartbeat_timeout=LONG):
        task = Task(body, server.url, job, task_id, num_tasks, heartbeat_timeout)
        cleanup.callback(task.kill)
        return task

    return make
