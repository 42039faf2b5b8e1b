"""Paths, skipping, waiting, and looking at processes."""

import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("GPUROTA_BUILD_DIR") or ROOT / "build").resolve()
# Has PyTorch and cuda-bindings.
HEAVY_PYTHON = Path(os.environ.get("GPUROTA_TEST_PYTHON") or ROOT / ".deps/python/bin/python").absolute()

# Seconds. Only a test that is failing waits this long.
PATIENCE = 120
# Uids with no entry in the password file.
USER, OTHER_USER = 54321, 54322


def require(condition, reason):
    """Skips a test that lacks a privilege or a program. CI must have them all, so there it fails."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require_root(why="only root can act as another user"):
    require(os.geteuid() == 0, why)


def ordinary_user():
    """A value for `user=` that has no privilege, whoever runs the tests."""
    return USER if os.geteuid() == 0 else None


def wait_until(condition, what, timeout=PATIENCE):
    """Returns the first true value of `condition()`. `what` may be a function, for a message made late."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"waited {timeout} s for {what() if callable(what) else what}"
        # Where asking is slow, as under a sanitizer, it must not take the CPU from what is waited for.
        time.sleep(max(pause, min(time.monotonic() - asked, 0.5)))
        pause = min(pause * 2, 0.1)


def public_directory(prefix, mode=0o755):
    """A new directory that other users can reach, which pytest's own are not."""
    path = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    path.chmod(mode)
    return path


def is_alive(pid):
    """False for a zombie too, unless only its first thread has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(fields) and (fields[0] not in (b"Z", b"X") or int(fields[17]) > 1)


def read_proc(pid, name):
    """The NUL-separated words of a file in /proc/PID; none if the process has gone."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes()).split("\0")
    except OSError:
        return []


def descriptors(pid):
    """{number: what it leads to, without any inode}"""
    found = {}
    with suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                found[name] = re.sub(r":\[\d+\]", "", os.readlink(f"/proc/{pid}/fd/{name}"))
    return found


def processes_under(directory):
    """{pid: command line} of the processes whose arguments or environment name `directory`."""
    found = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        arguments = read_proc(pid, "cmdline")
        if any(str(directory) in word for word in arguments + read_proc(pid, "environ")):
            found[pid] = " ".join(arguments).strip()
    found.pop(os.getpid(), None)
    return found
