"""Options that several commands share."""

from argparse import Namespace
from typing import Any

from attn_research.devices import hosts
from attn_research.errors import log, require
from attn_research.specs import parse_settings

_DATA_FLAGS = {"source": "data", "pair": "pair", "columns": "columns", "header": "header"}


def settings(arguments: Namespace) -> dict[str, Any]:
    found = parse_settings(arguments.set)
    for field, flag in _DATA_FLAGS.items():
        if (value := getattr(arguments, flag)) is not None:
            same = str(found.setdefault(f"data.{field}", value)).lower() == str(value).lower()
            require(same, f"--{flag} and --set data.{field} disagree; give one of them")
    return found


def join_hosts(arguments: Namespace) -> None:
    place = arguments.coordinator, arguments.hosts, arguments.host_index
    if arguments.distributed or any(value is not None for value in place):
        hosts.join(*place)
        if not hosts.is_leader():
            log.setLevel("ERROR")
