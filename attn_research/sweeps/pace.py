"""How long the runs that are left will take."""

from collections.abc import Sequence

from attn_research.sweeps.jobs import Job

CORE_FLOPS = 4e10  # a second, as whole runs of `proxy` and `mini` reach
_SECONDS_A_PROGRAM = 15  # to compile
_SECONDS_A_RUN = 5  # to start and to score


class Pace:
    """Compiling is kept apart, as it would make the first run look like the rest."""

    def __init__(self) -> None:
        self._seconds, self._flops = 0.0, 0.0
        self._compiled, self._to_compile = set[str](), set[str]()

    @property
    def is_timed(self) -> bool:
        return self._flops > 0

    def expect(self, job: Job) -> None:
        if job.program not in self._compiled:
            self._to_compile.add(job.program)

    def took(self, jobs: Sequence[Job], seconds: float, training: float) -> None:
        """The jobs shared a program, and spent `training` of those seconds in its steps."""
        if (program := jobs[0].program) not in self._compiled:
            seconds -= min(_SECONDS_A_PROGRAM, max(0, seconds - training))
        self._compiled.add(program)
        self._to_compile.discard(program)
        self._seconds += seconds
        self._flops += sum(job.work for job in jobs)

    def seconds(self, runs: int, flops: float) -> float:
        """Of one worker. Until a run is timed, they are those of a usual CPU core."""
        compiling = _SECONDS_A_PROGRAM * len(self._to_compile)
        if self.is_timed:
            return compiling + flops * self._seconds / self._flops
        return compiling + flops / CORE_FLOPS + runs * _SECONDS_A_RUN
