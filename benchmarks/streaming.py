"""The time and peak memory of `attn translate` on 10,000 and 100,000 lines.

python -m benchmarks.streaming RUN TEXT [OPTION ...]
"""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from attn_research.text.data.text import read_lines


def main(run: str, text: Path, options: list[str]) -> None:
    lines = list(read_lines(text))
    for count in (2000, 10_000, 100_000):  # the first fills the compilation cache
        with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as output:
            source.writelines(
                f"{x}\n".encode() for x in itertools.islice(itertools.cycle(lines), count)
            )
            source.seek(0)
            command = [sys.executable, "-m", "attn_research", "translate", run, *options]
            _, status, use = os.wait4(subprocess.Popen(command, stdin=source, stdout=output).pid, 0)
            output.seek(0)
            if status or sum(1 for _ in output) != count:
                sys.exit("translation failed")
        seconds = use.ru_utime + use.ru_stime
        print(f"{count:,} lines: {seconds:.1f} s of CPU, at most {use.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
