"""Running a training command while noting its memory and when it prints each line. Linux only."""

import contextlib
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import harness
from benchmarks.kills import descendants

_SAMPLE_SECONDS = 0.05
_SAMPLES_PER_DISK_CHECK = 200


@dataclass
class Watched:
    lines: list[tuple[float, str]] = field(default_factory=list)
    """Each line of output, with the seconds since the start."""
    memory: list[tuple[float, int]] = field(default_factory=list)
    """The bytes that the kernel cannot reclaim: anonymous and shared, over all ranks."""
    peak_disk: int = 0

    @property
    def peak(self) -> int:
        return max(size for _, size in self.memory)

    def said(self, start: str) -> str:
        return next(line for _, line in self.lines if line.startswith(start))

    def when(self, start: str) -> float:
        return next(seconds for seconds, line in self.lines if line.startswith(start))


def watch(
    out: Path,
    *arguments: object,
    ranks: int,
    limit: int | None = None,
    stop_after: float | None = None,
) -> Watched:
    """`limit` caps memory and page cache together, through a control group, which needs root.

    The job is asked to stop `stop_after` seconds after it has loaded its data.
    """
    found, idle = Watched(), _kilobytes("/proc/meminfo", "Shmem")
    line = harness.command_line("train", *arguments, "--out", out, ranks=ranks)
    with contextlib.ExitStack() as cleanup:
        if limit is not None:
            line = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', _group(limit, cleanup), *line]
        started = time.perf_counter()
        process = cleanup.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE, text=True))

        timer = threading.Timer(stop_after or 0, process.send_signal, [signal.SIGUSR1])
        cleanup.callback(timer.cancel)

        def listen() -> None:
            for text in process.stdout:
                found.lines.append((time.perf_counter() - started, text.rstrip()))
                if text.startswith("memory:") and stop_after is not None:
                    timer.start()

        (listener := threading.Thread(target=listen)).start()
        while process.poll() is None:
            own = (_kilobytes(f"/proc/{n}/status", "RssAnon") for n in descendants(process.pid))
            size = 1024 * (sum(own) + _kilobytes("/proc/meminfo", "Shmem") - idle)
            found.memory.append((time.perf_counter() - started, size))
            if len(found.memory) % _SAMPLES_PER_DISK_CHECK == 0:
                found.peak_disk = max(found.peak_disk, disk_bytes(out))
            time.sleep(_SAMPLE_SECONDS)
        listener.join()
    if process.returncode not in (0, 75):
        sys.exit(f"{' '.join(line)} exited with {process.returncode}")
    return found


def disk_bytes(folder: Path) -> int:
    total = 0
    with contextlib.suppress(OSError):  # Files come and go.
        for path in folder.rglob("*"):
            total += path.stat().st_blocks * 512
    return total


def _kilobytes(path: str, key: str) -> int:
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{key}:\s+(\d+)", Path(path).read_text(), re.MULTILINE):
            return int(found[1])
    return 0


def _group(limit: int, cleanup: contextlib.ExitStack) -> str:
    """The file that a process writes its number to, to join a new group inside this one's."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    is_old = "memory" in groups
    own = f"memory{groups['memory']}" if is_old else groups[""].lstrip("/")
    folder = Path("/sys/fs/cgroup", own, "hpcstruct-benchmark")
    folder.mkdir()
    cleanup.callback(folder.rmdir)
    (folder / ("memory.limit_in_bytes" if is_old else "memory.max")).write_text(str(limit))
    return str(folder / "cgroup.procs")
