"""Fetching one file, with retries and a line of progress now and then."""

from pathlib import Path

from attn_research.core.errors import log

_RETRIES, _CHUNK, _EVERY = 3, 1 << 16, 10_000_000


def fetch(url: str, path: Path, known_hash: str | None = None) -> None:
    """Raises OSError, or ValueError if the hash does not match."""
    import pooch  # in a notebook without widgets, importing it prints a warning

    pooch.get_logger().setLevel("WARNING")
    name = path.name
    files = pooch.Pooch(path.parent, "", {name: known_hash}, {name: url}, retry_if_failed=_RETRIES)

    def attempt(*where: object) -> None:
        pooch.HTTPDownloader(_Progress(), _CHUNK)(*where)

    files.fetch(name, downloader=attempt)


class _Progress:
    """What pooch takes for a progress bar. GitHub does not say how large an archive is."""

    def __init__(self) -> None:
        self._size = 0

    def update(self, size: int) -> None:
        if size == _CHUNK and (self._size + size) // _EVERY > self._size // _EVERY:
            log.info("downloaded %.0f MB", (self._size + size) / 1e6)
        self._size += size

    def reset(self) -> None:
        self._size = 0

    close = reset
