"""Time and memory of a whole command. Linux only."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

SLIDESURV = Path(sys.executable).with_name("slidesurv")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float
    """Of the largest process."""
    printed: str


def measure(*command: object, cache: Path, cap_gb: float | None = None, **variables: str) -> Cost:
    """`cap_gb` limits the memory that each process may allocate."""

    def cap() -> None:
        if cap_gb:
            resource.setrlimit(resource.RLIMIT_DATA, (int(cap_gb * 1e9),) * 2)

    environment = os.environ | {"SLIDESURV_CACHE": str(cache)} | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Compiling imports anew would handicap the peers.
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=log, stderr=log, preexec_fn=cap
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        printed = log.read()
    if status:
        raise SystemExit(f"{command} failed:\n{printed[-3000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9, printed)
