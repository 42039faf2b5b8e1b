"""Whether the daemons' memory and descriptors stay flat while none of them is killed."""

import re
from statistics import median

from harness.support import descriptors, read_proc

from soak.rig import DAEMONS

# How far each may rise. The leader keeps each stint's charge for a lookback, and SQLite fills its cache.
# A busy agent's memory wanders by over 1 MiB in either direction.
ALLOWED = {"KiB": 1536, "descriptors": 12, "threads": 4}
# Each job and each step holds descriptors and threads, so a shorter quarter shows only how busy a host was.
SHORTEST_QUARTER = 20


def measure(pid):
    status = dict(re.findall(r"^(\w+):\s+(\d+)", "".join(read_proc(pid, "status")), re.MULTILINE))
    memory = int(status["RssAnon"]) + int(status["VmSwap"])
    return {"KiB": memory, "descriptors": len(descriptors(pid)), "threads": int(status["Threads"])}


class Growth:
    def __init__(self):
        self.samples = {daemon: [] for daemon in DAEMONS}

    def sample(self, rig):
        for daemon, samples in self.samples.items():
            samples.append(measure(rig.pid(daemon)))

    def levels(self):
        """(daemon, unit, early, late): medians of the second quarter and the last. The first warms up."""
        for daemon, samples in self.samples.items():
            quarter = len(samples) // 4
            for unit in ALLOWED if quarter >= SHORTEST_QUARTER else ():
                values = [sample[unit] for sample in samples]
                yield (
                    daemon,
                    unit,
                    round(median(values[quarter : 2 * quarter])),
                    round(median(values[-quarter:])),
                )

    def rises(self):
        return [
            f"{daemon} grew from {early} to {late} {unit}"
            for daemon, unit, early, late in self.levels()
            if late - early > ALLOWED[unit]
        ]
