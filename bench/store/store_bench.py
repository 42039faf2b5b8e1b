#!/usr/bin/env python3
"""Times gpurota's store beside stock CRIU and fio, and prints the table in docs/figures.md.

It needs root, fio, `scripts/build --full`, and three times the largest size free on the disk. Each
restored process is checked against its digest.

  sudo bench/store/store_bench.py
  sudo bench/store/store_bench.py --data random --gib 0.8 --rounds 1
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUROTA_BUILD_DIR", ROOT / "build"))
TOOL = BUILD / "bench/store_tool"
TORCH_PYTHON = ROOT / ".deps/python/bin/python"
KINDS = ["random", "half-zero", "torch"]
HEADINGS = [
    *("Data", "GiB", "fio", "Stock store", "Store", "To stock", "Of fio's rate"),
    *("Stock restore", "Restore", "To stock", "Second image", "Its store", "Its restore", "Memory"),
]


def criu_command() -> list[str]:
    home = ROOT / ".deps/criu"
    if home.exists():
        return [f"{home}/ld.so", "--library-path", f"{home}/lib", f"{home}/criu"]
    return [shutil.which("criu") or sys.exit("CRIU is missing: run scripts/build")]


def run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return result.stdout


def evict(directory: Path) -> None:
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Case:
    """One kind of data at one size."""

    def __init__(self, kind: str, size: int, directory: Path) -> None:
        self.directory = directory
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.memory = 0
        self.report = directory / "digest"
        python = TORCH_PYTHON if kind == "torch" else Path(sys.executable)
        self.pid = os.posix_spawn(
            python,
            (python, Path(__file__).with_name("subject.py"), kind, str(size), self.report),
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in range(3)],
            setsid=True,
        )

    def digest(self, after: signal.Signals | None = None) -> str:
        if after:
            self.report.unlink()
            os.kill(self.pid, after)
        while not self.report.exists():
            if os.waitpid(self.pid, os.WNOHANG)[0]:
                sys.exit("the process under test has died")
            time.sleep(0.02)
        return self.report.read_text()

    def end(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def timed(self, name: str, *commands: list[str]) -> str:
        """Returns what the last command printed."""
        os.sync()
        began = time.monotonic()
        outputs = [run(command) for command in commands]
        self.seconds[name].append(time.monotonic() - began)
        return outputs[-1]

    def criu(self, verb: str) -> list[str]:
        options = ["--tree", str(self.pid), "--leave-running"] if verb == "dump" else ["--restore-detached"]
        return [*criu_command(), verb, "--no-default-config", "--libdir", str(self.directory), *options]

    def stock(self, verb: str) -> None:
        image = self.directory / "stock"
        image.mkdir(exist_ok=True)
        command = [*self.criu(verb), "--images-dir", str(image)]
        self.timed(f"stock {verb}", command, *([["sync"]] if verb == "dump" else []))

    def ours(self, verb: str, image: str, previous: str = "none") -> tuple[int, int]:
        """Returns the image's size and the bytes written for it."""
        places = [str(self.directory / name) for name in ("work", image, previous)]
        output = self.timed(f"{image} {verb}", [str(TOOL), verb, *places, *self.criu(verb)])
        size, written, memory = map(int, output.split())
        self.memory = max(self.memory, memory)
        return size, written

    def fio(self, size: int) -> None:
        """Goes by fio's own clock, which leaves out its start."""
        file = self.directory / "fio"
        options = "--rw=write --bs=1M --direct=1 --ioengine=io_uring --iodepth=16 --end_fsync=1".split()
        command = ["fio", "--name=write", f"--filename={file}", f"--size={size}", "--output-format=json"]
        result = json.loads(self.timed("fio, with its start", command + options))
        self.seconds["fio"].append(size / result["jobs"][0]["write"]["bw_bytes"])
        file.unlink()

    def restore(self, image: str, digest: str) -> None:
        evict(self.directory / image)
        if image == "stock":
            self.stock("restore")
        else:
            self.ours("restore", image)
        if self.digest(signal.SIGUSR1) != digest:
            sys.exit(f"the {image} image restored other bytes than were stored")
        self.end()

    def measure(self, rounds: int) -> list[str]:
        first_digest = self.digest()
        size = 0
        for _ in range(rounds):
            for image in ("stock", "first"):
                shutil.rmtree(self.directory / image, ignore_errors=True)
            self.stock("dump")
            evict(self.directory / "stock")
            size, _ = self.ours("dump", "first")
            self.fio(size)
        second_digest = self.digest(signal.SIGUSR2)
        second_size, second_written = self.ours("dump", "second", "first")
        self.end()
        for _ in range(rounds):
            self.restore("stock", first_digest)
            self.restore("first", first_digest)
        self.restore("second", second_digest)

        took = {name: statistics.median(times) for name, times in self.seconds.items()}
        return [
            f"{size / 2**30:.1f}",
            *(f"{took[name]:.2f} s" for name in ("fio", "stock dump", "first dump")),
            f"{took['stock dump'] / took['first dump']:.2f}x",
            f"{took['fio'] / took['first dump']:.0%}",
            *(f"{took[name]:.2f} s" for name in ("stock restore", "first restore")),
            f"{took['stock restore'] / took['first restore']:.2f}x",
            f"{second_written / second_size:.1%}",
            *(f"{took[name]:.2f} s" for name in ("second dump", "second restore")),
            f"{self.memory / 1e6:.0f} MB",
        ]


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--gib", nargs="+", type=float, default=[0.8, 8])
    parser.add_argument("--rounds", type=int, default=3, help="the table gives their median (default: 3)")
    parser.add_argument("--dir", type=Path, default=BUILD, help="on the disk to measure (default: build)")
    parser.add_argument("--each", action="store_true", help="also print every time, to standard error")
    options = parser.parse_args()
    needs = {
        "root": os.geteuid() == 0,
        "fio": shutil.which("fio"),
        f"{TOOL}: run scripts/test": TOOL.exists(),
        f"{TORCH_PYTHON}: run scripts/build --full": "torch" not in options.data or TORCH_PYTHON.exists(),
        "at least one round": options.rounds > 0,
    }
    for what, present in needs.items():
        if not present:
            parser.error(f"it needs {what}")
    if os.getpid() != 1:
        # In a PID namespace of its own, a restore finds its pids free and nothing outlives the benchmark.
        os.closerange(3, 1024)
        os.execvp("unshare", ["unshare", "--pid", "--kill-child", "--mount-proc", sys.executable, *sys.argv])
    # Every CRIU surveys the kernel afresh unless it can keep the result in a tmpfs there, as under systemd.
    run(["mount", "-t", "tmpfs", "bench", "/run"])

    print_row(HEADINGS)
    print_row(["---"] * len(HEADINGS))
    for gib in options.gib:
        for kind in options.data:
            with tempfile.TemporaryDirectory(prefix="store-bench-", dir=options.dir.resolve()) as directory:
                case = Case(kind, int(gib * 2**30), Path(directory))
                print_row([kind, *case.measure(options.rounds)])
            if options.each:
                for name, times in case.seconds.items():
                    print(name, *(f"{seconds:.2f}" for seconds in times), file=sys.stderr)


if __name__ == "__main__":
    main()
