"""How the launcher's own time grows with the rows: python -m benchmarks.scheduling

Each run is a made-up record that is written at once, so all the time is that of deciding on it.
"""

import dataclasses
import math
import random
import tempfile
import time
from pathlib import Path

from attn_research import RunConfig
from attn_research.runs import identity
from attn_research.sweeps.comparison import selection_of
from attn_research.sweeps.groups import Grouping
from attn_research.sweeps.launch import launch
from attn_research.sweeps.schedule import JobQueue
from attn_research.sweeps.selection import Trial


class MadeUp:
    cores, grouping, runs = 1, Grouping(), 0

    def check(self, mesh: str | None, configs: list[RunConfig]) -> None:
        pass

    def run(self, queue: JobQueue, out: Path) -> None:
        waiting = queue.new_jobs()
        while waiting:
            job, self.runs = waiting.pop(0), self.runs + 1
            record = identity.new_record(job.config, job.dataset)
            loss = 3 + 0.1 * math.log2(record.peak_rate / 0.006) ** 2
            loss += random.Random(job.row).gauss(0, 0.05) + random.Random(job.name).gauss(0, 0.005)
            metrics, counts = {"dev_loss": loss, "dev_ppl": math.exp(loss)}, [[loss, 1]] * 4
            job.folder.mkdir(parents=True, exist_ok=True)
            record = dataclasses.replace(record, metrics=metrics, sentences={"ppl": counts})
            dataclasses.replace(record, status="done").write(job.folder)
            queue.ended(job, seconds=60.0)
            waiting += queue.new_jobs()


def timed(rows: int) -> tuple[float, float, int]:
    """The CPU seconds of a trial and of the same command again, and its runs."""
    changes = {f"row {n}": {"optimizer.warmup_steps": 1000 + n} for n in range(rows)}
    settings = {"data.source": "synthetic", "data.vocab_size": 400}
    trial, executor, times = Trial(tune=True, match="params", max_seeds=12), MadeUp(), []
    with tempfile.TemporaryDirectory() as out:
        for _ in range(2):
            started = time.process_time()
            launch(selection_of([changes], "mini", settings, trial, ""), Path(out), executor)
            times.append(time.process_time() - started)
    return times[0], times[1], executor.runs


if __name__ == "__main__":
    timed(1)  # JAX starts, and the text is prepared
    few, many = timed(35), timed(350)
    for rows, (first, again, runs) in {35: few, 350: many}.items():
        print(f"{rows} rows, {runs:,} runs: {first:.1f} s, and {again:.1f} s with nothing left")
    print(f"{many[0] / few[0]:.1f} and {many[1] / few[1]:.1f} times as long")
