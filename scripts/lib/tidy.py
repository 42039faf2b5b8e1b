"""Runs clang-tidy in parallel, and remembers each pass so that an unchanged file is not checked again.

A pass is keyed by the tool's version, its configuration, the file's flags, and the content of the file and
of the project's headers that it includes. The checkout's path is left out, so checkouts share their passes.
"""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


@cache
def included_names(path: Path) -> list[str]:
    return [name.decode() for name in INCLUDE.findall(path.read_bytes())]


def files_read(source: Path, command: str) -> list[Path]:
    """`source` and all that it includes in quotes, under any condition."""
    search = [Path(word[2:]) for word in shlex.split(command) if word.startswith("-I")]
    found = [source]
    for path in found:
        for name in included_names(path):
            header = next((d / name for d in [path.parent, *search] if (d / name).is_file()), None)
            if header and header.resolve() not in found:
                found.append(header.resolve())
    return found


@dataclass
class Tidy:
    program: str
    build: Path
    passes: Path
    version: bytes

    def key(self, source: Path, command: str) -> str:
        flags = command.replace(str(self.build), "BUILD").replace(str(ROOT), "ROOT")
        settings = [d / ".clang-tidy" for d in source.parents if d.is_relative_to(ROOT)]
        digest = hashlib.sha256(self.version + flags.encode())
        for path in [*filter(Path.exists, settings), *files_read(source, command)]:
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()

    def check(self, source: Path, command: str) -> str:
        """Returns "unchanged", "passed" or "failed"."""
        record = self.passes / self.key(source, command)
        if record.exists():
            return "unchanged"
        quiet = ["--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error"]
        run = subprocess.run(
            [self.program, "-p", self.build, *quiet, source], capture_output=True, text=True, check=False
        )
        if run.returncode != 0:
            print(run.stdout + run.stderr, flush=True)
            return "failed"
        try:
            self.passes.mkdir(parents=True, exist_ok=True)
            record.touch()
        except OSError:
            pass  # Without a writable cache the next run is only slower.
        return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("files", type=Path, nargs="+", help="a header stands for the sources that include it")
    options = parser.parse_args()

    build = options.build.resolve()
    database = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in database}
    named = {path.resolve() for path in options.files}
    sources = [
        source
        for source, command in commands.items()
        if source.suffix in (".c", ".cc")
        and not source.is_relative_to(build)
        and named.intersection(files_read(source, command))
    ]
    for path in sorted(named - commands.keys()):
        if path.suffix != ".h":
            print(f"clang-tidy: {path.relative_to(ROOT)} is not in this build, so it is not checked")

    version = subprocess.run([options.program, "--version"], capture_output=True, check=True).stdout
    tidy = Tidy(options.program, build, options.cache, version.split(b"Host CPU")[0])
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(lambda source: tidy.check(source, commands[source]), sources))
    print(
        "clang-tidy:",
        ", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("passed", "unchanged", "failed")),
    )
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
