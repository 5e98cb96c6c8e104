"""The launcher: check every row, train what is missing, write the report."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path

from attn_research.data import sources
from attn_research.devices import hosts
from attn_research.devices.layout import parse_mesh
from attn_research.errors import UserError, log, require
from attn_research.files import local_path
from attn_research.report import folder as sweep_folder
from attn_research.report.folder import Outline
from attn_research.report.summary import Report
from attn_research.report.write import REPORT_FILES, write_report
from attn_research.runs import identity
from attn_research.runs.train import notices
from attn_research.sweeps.declaration import Changes, Sweep
from attn_research.sweeps.executors import Executor, Local
from attn_research.sweeps.jobs import Job, Selection
from attn_research.testing import check_config


def run_sweep(
    sweep: Sweep,
    *,
    out: str | os.PathLike[str],
    scale: str | None = None,
    settings: Changes | None = None,
    rows: Iterable[str] | None = None,
    seeds: int | None = None,
    mesh: str | None = None,
    workers: int | None = None,
) -> Report:
    """Trains the runs that `out` lacks, and reports on all that it holds."""
    selection = Selection(sweep, scale, settings, None if rows is None else list(rows), seeds)
    launch(selection, local_path(out), Local(workers), mesh=mesh)
    return write_report(out)


def launch(
    selection: Selection,
    out: Path,
    executor: Executor,
    *,
    mesh: str | None = None,
    shard: str | None = None,
) -> list[Job]:
    """The jobs that were asked for, after each has had its turn."""
    index, shards = _parse_shard(shard)
    if mesh not in (None, "pmap"):
        parse_mesh(str(mesh))
    outline = _check(selection, out)
    executor.check(mesh, [configs[0] for configs in selection.runs.values()])
    jobs = selection.jobs(out, mesh)[index::shards]
    require(bool(jobs), f"shard {shard} has no runs")
    for notice in dict.fromkeys(text for job in jobs for text in notices(job.config, job.store)):
        log.warning("%s", notice)
    out.mkdir(parents=True, exist_ok=True)
    hosts.on_leader(lambda: outline.write(out))
    finished = hosts.on_leader(lambda: [job.finished for job in jobs])
    missing = [job for job, done in zip(jobs, finished, strict=True) if not done]
    log.info("%d of %d runs to train, in %s", len(missing), len(jobs), out)
    if missing:
        executor.run(missing, out, total=len(jobs))
    return jobs


def _parse_shard(text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text or "0/1")
    if match is None or int(match[1]) >= int(match[2]):
        raise UserError(f"--shard takes i/n with i from 0 to n-1, such as 0/4, not {text!r}")
    return int(match[1]), int(match[2])


def _check(selection: Selection, out: Path) -> Outline:
    """All that can be refused without data."""
    sweep = selection.sweep
    outline = Outline(
        title=sweep.title,
        scale=sweep.scale_name(selection.scale),
        baseline=sweep.baseline,
        rows={name: dict(row.published) for name, row in sweep.named_rows.items()},
        published_on=sweep.published_on,
        claims=[dataclasses.asdict(claim) for claim in sweep.claims],
    )
    runs = selection.runs
    require(not out.is_file(), f"{out} is a file, not a folder")
    if (out / sweep_folder.FILE).exists():
        old = Outline.read(out)
        require(
            old.baseline in outline.rows or not sweep_folder.run_folders(out, old.baseline),
            f"{out} holds another sweep, whose baseline is {old.baseline}; choose another --out",
        )
        for row in old.rows.keys() - outline.rows.keys():
            if sweep_folder.run_folders(out, row):
                log.warning(
                    "row %s is no longer declared; its runs stay, but are not reported", row
                )
    else:
        ours = [name for name in (*REPORT_FILES, "record.json") if (out / name).exists()]
        require(
            not ours, f"{out} is not a sweep's folder, and holds {', '.join(ours)}; use a new one"
        )
    for folder, config in selection.stored_runs(out):
        identity.existing_record(folder, config, None)
    for row, (config, *_) in runs.items():
        sources.check_name(config.data.source)
        try:
            check_config(config.model)
        except UserError as error:
            raise UserError(f"row {row}: {error}") from error
    return outline
