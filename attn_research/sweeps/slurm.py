"""A sweep's runs as Slurm jobs, which save and are queued again at their time limit."""

import logging
import pickle
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit

from attn_research.core.errors import log
from attn_research.runs.config import RunConfig
from attn_research.runs.progress import ProgressDisplay
from attn_research.sweeps import cluster
from attn_research.sweeps.groups import Group, Grouping
from attn_research.sweeps.jobs import Job
from attn_research.sweeps.portability import check_portable, pickled
from attn_research.sweeps.schedule import JobQueue
from attn_research.training import process
from attn_research.training.stopping import Interrupted


@dataclass(frozen=True)
class _Task:
    job: Job

    def __reduce__(self) -> tuple[Any, ...]:
        """submitit has its own pickler, so it is handed what ours has made of the job."""
        return _task_of, (pickled(self.job),)

    def __call__(self) -> None:
        process.keep_freed_memory()
        process.quieten_libraries()
        log.addHandler(logging.StreamHandler())
        try:
            if Group((self.job,), lanes=1).run(ProgressDisplay().watcher(self.job.name)):
                log.info("another process is training %s", self.job.folder)
        except Interrupted as stopped:
            log.info("%s", stopped)
            if stopped.signal == signal.SIGUSR2:  # the time limit is near: submitit requeues
                signal.raise_signal(signal.SIGUSR2)
            # After SIGTERM Slurm itself requeues a preempted job. No result is left behind.
            logging.shutdown()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """The run folder holds the state, so the task is simply submitted again."""
        return submitit.helpers.DelayedSubmission(self)


def _task_of(job: bytes) -> _Task:
    return _Task(pickle.loads(job))


@dataclass(frozen=True)
class Slurm:
    options: cluster.Options
    workers: int | None = None
    cores = None
    grouping = Grouping()

    def check(self, mesh: str | None, configs: list[RunConfig]) -> None:
        cluster.check_options(self.options)
        check_portable(configs)

    def run(self, queue: JobQueue, out: Path) -> None:
        """One array at a time, so that `workers` limits them all."""
        while jobs := queue.new_jobs():
            tasks = list(map(_Task, jobs))
            for index, if_cut_short in cluster.run_array(tasks, self.options, self.workers, out):
                record = jobs[index].record
                if record is None or record.status in ("running", "interrupted"):
                    jobs[index].record_failure(if_cut_short)
                queue.ended(jobs[index])
