"""A thread that runs jobs in order. It starts on demand, and is drained at exit and forgotten across a fork."""

from __future__ import annotations

import atexit
import collections
import contextvars
import gc
import os
import sys
import threading
import weakref
from collections.abc import Callable

from eagercy._base.locks import waiting_for
from eagercy._devices import interval
from eagercy._ext.dispatch.thread import Suspension
from eagercy.errors import AbortedError, FailedPreconditionError


class Failure:
    """An exception that may be raised many times, each time with only the traceback that it first had."""

    def __init__(self, error: BaseException) -> None:
        self.error, self.traceback, self.context = error, error.__traceback__, error.__context__
        if _drop_frames not in gc.callbacks:
            gc.callbacks.append(_drop_frames)
        _failures.add(weakref.ref(self, _failures.discard))

    def to_raise(self) -> BaseException:
        """Return the exception, without the frames of earlier raises."""
        self.error.__context__ = self.context
        return self.error.with_traceback(self.traceback)


_failures: set[weakref.ref[Failure]] = set()


def _drop_frames(phase: str, info: dict[str, int]) -> None:
    """A frame that a failed tensor raised in may hold that tensor, in a cycle that the collector cannot see."""
    if phase == "start" and info["generation"] == 2:
        for reference in list(_failures):
            # The two references are the failure's and this call's, so nobody is looking at the traceback.
            if (failure := reference()) is not None and sys.getrefcount(failure.error) <= 2:
                failure.to_raise()


class Job:
    """One piece of work, which runs in a copy of its creator's context variables."""

    def __init__(self, worker: Worker, work: Callable[[], None]) -> None:
        self.work: Callable[[], None] | None = work  # None once the job is done, which frees its inputs.
        self.worker: Worker | None = worker  # Likewise, since the frames of its failure may hold this job's tensors.
        self.context = contextvars.copy_context()
        self.failure: Failure | None = None

    def wait(self) -> None:
        """Return once the job is done."""
        worker = self.worker
        if worker is None:
            return
        if worker.is_current():
            raise FailedPreconditionError("A queued op needs a tensor that its executor can compute only after it")
        worker.wait_until(lambda: self.work is None)

    def end(self, failure: Failure | None) -> None:
        """Mark the job as done, unless it is. The caller holds the worker's lock and notifies."""
        if self.work is not None:
            self.failure, self.work, self.worker = failure, None, None


class Worker:
    """Runs jobs one at a time. If it is `sticky`, a failure becomes that of every later job until it is cleared."""

    def __init__(self, owner: object, name: str, *, sticky: bool) -> None:
        self.name, self.sticky = name, sticky
        self.changed = threading.Condition()
        self.jobs: collections.deque[Job] = collections.deque()  # The first stays here while it runs.
        self.running: Job | None = None
        self.submitted = self.finished = 0
        self.failure: Failure | None = None
        self.thread: threading.Thread | None = None
        self.retired = False
        _workers.add(self)
        # Weakly, since a failure's traceback can lead from here back to the owner.
        weakref.finalize(owner, _retire, weakref.ref(self)).atexit = False

    def is_current(self) -> bool:
        """Return whether the caller is this worker's thread."""
        return self.thread is threading.current_thread()

    def submit(self, job: Job, limit: int = 0) -> int:
        """Queue a job once fewer than `limit` are unfinished, and return a ticket for `wait_for`."""
        with self.changed:
            if 0 < limit <= len(self.jobs):
                self.wait_until(lambda: len(self.jobs) < limit)
            if self.thread is None:
                thread = threading.Thread(target=self._serve, name=self.name, daemon=True)
                thread.start()
                self.thread = thread
            if not self.jobs:
                interval.shorten(self)
            self.jobs.append(job)
            self.submitted += 1
            self.changed.notify_all()
            return self.submitted

    def wait_for(self, ticket: int) -> None:
        """Return once the job with this ticket and all before it are done. A job never waits for its own queue."""
        if self.finished < ticket and not self.is_current():
            self.wait_until(lambda: self.finished >= ticket)

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        """Wait for the jobs to get so far. Meanwhile they may enter the locks that the caller holds."""

        def blocker() -> int | None:
            thread = self.thread
            return None if thread is None or is_done() else thread.ident

        with self.changed, waiting_for(blocker):
            self.changed.wait_for(is_done)

    def retire(self) -> None:
        """Let the thread end once the queue is empty."""
        with self.changed:
            self.retired = True
            self.changed.notify_all()

    def _serve(self) -> None:
        # A job brings its own options, so the switches that reach every thread must not add a handler here.
        with Suspension(handling=True):
            while self._wait_for_job():
                self._run_first()

    def _wait_for_job(self) -> bool:
        with self.changed:
            while not self.jobs:
                # A waiting thread would keep the failure alive, and through its traceback the owner.
                if self.retired or self.failure is not None:
                    self.thread = None
                    return False
                self.changed.wait()
            self.running = self.jobs[0]
            return True

    def _run_first(self) -> None:
        job, failure = self.jobs[0], self.failure
        if failure is None and job.work is not None:
            try:
                job.context.run(job.work)
            except BaseException as error:
                failure = Failure(error)
        with self.changed:
            job.end(failure)
            if self.sticky and self.failure is None:
                self.failure = job.failure
            self.running = None
            self.jobs.popleft()
            if not self.jobs:
                interval.restore(self)
            self.finished += 1
            self.changed.notify_all()

    def _after_fork(self) -> None:
        if self.is_current():
            return
        # Running the jobs here too would repeat their effects.
        self.changed, self.thread, self.running = threading.Condition(), None, None
        for job in self.jobs:
            job.end(Failure(AbortedError("The process forked before this op ran; call wait() before a fork")))
        if self.jobs:
            interval.restore(self)
        self.jobs.clear()
        self.finished = self.submitted


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()
exiting = False


def _retire(reference: weakref.ref[Worker]) -> None:
    if (worker := reference()) is not None:
        worker.retire()


@atexit.register
def _drain() -> None:
    global exiting
    for worker in list(_workers):
        worker.wait_for(worker.submitted)
    exiting = True
    for worker in list(_workers):
        thread = worker.thread
        worker.retire()
        if thread is not None:
            thread.join()


def _after_fork() -> None:
    for worker in list(_workers):
        worker._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
