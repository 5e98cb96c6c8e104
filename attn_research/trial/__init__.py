"""Which runs come next, and what they show: pure functions of a plan and the results so far.

Examples:
    >>> plan = Plan(rows=["base", "idea"], baseline="base", seeds=2)
    >>> [(run.row, run.seed) for run in next_runs(plan, {RunKey("base", 0): RunResult("done")})]
    [('base', 1), ('idea', 0), ('idea', 1)]
"""

from attn_research.trial.plan import Plan, RunKey, RunResult
from attn_research.trial.schedule import next_runs
from attn_research.trial.verdicts import judge

__all__ = ["Plan", "RunKey", "RunResult", "judge", "next_runs"]
