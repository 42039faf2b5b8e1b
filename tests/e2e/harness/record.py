"""The simulated driver's own record of what happened on its GPUs. docs/simgpu.md describes its lines."""

import json
from itertools import groupby
from types import SimpleNamespace


class Record:
    """The record as it was when this was made. An entry has its line's members as attributes."""

    def __init__(self, path):
        # The last line may be half written.
        self.entries = [SimpleNamespace(**json.loads(line)) for line in path.read_text().split("\n")[:-1]]

    def select(self, event, **wanted):
        """`select("checkpoint", job=job, call="restore")`"""
        wanted["event"] = event
        return [entry for entry in self.entries if wanted.items() <= vars(entry).items()]

    def work(self, **wanted):
        """All that kept a GPU busy, by its start: `work(job=job)`, `work(gpu=uuid)`."""
        return sorted(self.select("kernel", **wanted), key=lambda entry: entry.start)

    def turns(self, gpu):
        """Each unbroken run of one job's work on the GPU, with its `job`, `start` and `end`."""
        runs = (list(run) for _, run in groupby(self.work(gpu=gpu), key=lambda entry: entry.job))
        return [
            SimpleNamespace(job=run[0].job, start=run[0].start, end=max(e.end for e in run)) for run in runs
        ]

    def overlaps(self):
        """Pairs of turns in which two jobs were on one GPU at once."""
        pairs = []
        for gpu in {entry.gpu for entry in self.work()}:
            turns = self.turns(gpu)
            pairs += [(a, b) for a, b in zip(turns, turns[1:], strict=False) if b.start < a.end]
        return pairs
