"""Options that several commands share."""

from argparse import Namespace
from typing import Any

from attn_research.core.errors import log, require
from attn_research.core.specs import parse_settings
from attn_research.training import hosts

_DATA_FLAGS = {"source": "data", "pair": "pair", "columns": "columns", "header": "header"}


def settings(arguments: Namespace) -> dict[str, Any]:
    found = parse_settings(arguments.set)
    for field, flag in _DATA_FLAGS.items():
        if (value := getattr(arguments, flag)) is not None:
            same = str(found.setdefault(f"data.{field}", value)).lower() == str(value).lower()
            require(same, f"--{flag} and --set data.{field} disagree; give one of them")
    return found


def start_settings(arguments: Namespace) -> dict[str, Any]:
    """The changes that --start or --extend makes to the base, before those of --set."""
    extended = getattr(arguments, "extend", None)
    if arguments.start is None and extended is None:
        return {}
    from attn_research.cli.variants import classes_in
    from attn_research.runs.source import start_from

    require(None in (arguments.start, extended), "give --start or --extend, not both")
    source = arguments.start if extended is None else extended
    return start_from(source, extend=extended is not None, variants=classes_in(arguments.code))


def join_hosts(arguments: Namespace) -> None:
    place = arguments.coordinator, arguments.hosts, arguments.host_index
    if arguments.distributed or any(value is not None for value in place):
        hosts.join(*place)
        if not hosts.is_leader():
            log.setLevel("ERROR")
