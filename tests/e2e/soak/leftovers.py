"""What is left of this cluster's jobs once they have ended, with its daemons still running."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from harness.support import descriptors, read_proc

from soak import bpf
from soak.faults import command_line, is_part
from soak.rig import DAEMONS, HOSTS, members

EPOLL = "anon_inode:[eventpoll]"


def start_time(pid):
    stat = "".join(read_proc(pid, "stat"))
    return int(stat.rpartition(")")[2].split()[19]) if stat else 0


def programs_held(pid):
    text = "".join(word for name in descriptors(pid) for word in read_proc(pid, f"fdinfo/{name}"))
    return {int(number) for number in re.findall(r"^prog_id:\s+(\d+)", text, re.MULTILINE)}


def has_twin_epolls(pid, held):
    """An agent holds a duplicate of its BPF ring's, except for a moment after CUDA starts anywhere."""
    infos = ["".join(read_proc(pid, f"fdinfo/{name}")) for name, kind in held.items() if kind == EPOLL]
    # One that cannot be read has been closed since it was listed.
    return "" in infos or len(set(infos)) < len(infos)


class Leftovers:
    """Made before the first job, when it notes what a daemon at rest holds."""

    def __init__(self, rig):
        self.rig = rig
        self.filters = set()
        self._watchers = set()
        self._at_rest = {daemon: self._held(daemon) for daemon in DAEMONS}
        self.note_daemons()

    def note_filters(self):
        """BPF programs have no owner, so they are noted while they are on this cluster's cgroups."""
        for cgroup in self.rig.inner_cgroups():
            self.filters |= bpf.device_filters(cgroup)

    def note_daemons(self):
        with suppress(OSError, ValueError):
            self._watchers.update(*(programs_held(self.rig.pid(host)) for host in HOSTS))

    def _idle_helpers(self, daemon):
        """An agent keeps its driver helpers. One that is older than the agent is its predecessor's."""
        mark, since = f"GPUROTA_SIMGPU_DIR={self.rig.dir / daemon}/dev", start_time(self.rig.pid(daemon))
        helpers = (pid for pid in self.rig.processes() if is_part(pid, "driver helper"))
        return {pid for pid in helpers if mark in read_proc(pid, "environ") and start_time(pid) >= since}

    def _held(self, daemon):
        pid = self.rig.pid(daemon)
        listed = descriptors(pid)
        twins, helpers = has_twin_epolls(pid, listed), len(self._idle_helpers(daemon))
        held = Counter(listed.values())
        held.subtract({"socket": helpers, "anon_inode:[pidfd]": helpers, EPOLL: twins})
        return held

    def _processes(self):
        pids = {
            *self.rig.processes(),
            *(pid for cgroup in self.rig.inner_cgroups() for pid in members(cgroup)),
        }
        pids -= self.rig.own_pids().union(*(self._idle_helpers(host) for host in HOSTS))
        return [f"{pid} {command_line(pid)}" for pid in pids]

    def _cgroups(self):
        return [str(path) for path in self.rig.inner_cgroups() if path.name != "supervisors"]

    def _mounts(self):
        tables = ("".join(read_proc(pid, "mountinfo")) for pid in ["self", *self.rig.own_pids()])
        return sorted({line for table in tables for line in table.splitlines() if str(self.rig.root) in line})

    def _descriptors(self):
        return [
            f"{daemon} has {more} more of {kind} than before its first job"
            for daemon in DAEMONS
            for kind, more in (self._held(daemon) - self._at_rest[daemon]).items()
        ]

    def _programs(self):
        in_use = set().union(*(programs_held(self.rig.pid(host)) for host in HOSTS)) - self.filters
        return [str(number) for number in (self.filters | self._watchers) - in_use if bpf.is_loaded(number)]

    def _images(self):
        patterns = ("host*/jobs/*", "host*/incoming/*", "shared-tier/*/*")
        return [str(path) for pattern in patterns for path in Path(self.rig.dir).glob(pattern)]

    def find(self):
        """{kind: descriptions}, for the kinds of which any is left."""
        found = {
            "process": self._processes(),
            "cgroup": self._cgroups(),
            "mount": self._mounts(),
            "descriptor": self._descriptors(),
            "BPF program": self._programs(),
            "image": self._images(),
        }
        return {kind: left for kind, left in found.items() if left}
