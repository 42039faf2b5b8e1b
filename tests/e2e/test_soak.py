"""A very short soak, and that each of its checks can fail."""

import json
import os
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from harness.judge import occupy
from harness.record import Record
from harness.support import wait_until
from soak import bpf
from soak.endings import check_log
from soak.exclusion import breaches
from soak.growth import Growth
from soak.leftovers import Leftovers
from soak.rig import Rig
from soak.run import Run
from soak.workload import MEMORY, Job, Kind


@pytest.fixture
def rig(programs):
    with Rig(programs) as started:
        started.begin()
        yield started


@pytest.mark.heavy
def test_a_very_short_soak_passes(rig):
    run = Run(rig, seed=1)
    run.go(suspensions=20)
    if run.problems:
        pytest.fail("\n".join([*run.problems, f"the logs are in {rig.keep()}"]), pytrace=False)
    assert any(section == "kills" for section, _ in run.counts())


def plant_process(rig, _leftovers, undo):
    child = rig.spawn("sleep", 3600)
    undo.callback(rig.finish, child, expect=None)
    undo.callback(child.kill)


def plant_cgroup(rig, _leftovers, undo):
    path = rig.host_cgroup("host1") / "job-99"
    path.mkdir()
    undo.callback(path.rmdir)


def plant_mount(rig, _leftovers, undo):
    path = rig.dir / "host1/mounted"
    path.touch()
    # Other tests' jobs copy it, and drop one of this kind before a dump.
    rig.execute("mount", "--bind", "/proc/self/ns/uts", path)
    undo.callback(rig.execute, "umount", path)


def plant_descriptor(rig, _leftovers, undo):
    undo.enter_context(socket.socket(socket.AF_UNIX)).connect(str(rig.socket("host1")))


def plant_program(rig, leftovers, undo):
    job = occupy(rig)
    leftovers.note_filters()
    (number,) = leftovers.filters
    undo.callback(os.close, bpf.open_program(number))
    rig.cancel(job)


def plant_image(rig, _leftovers, undo):
    path = rig.dir / "shared-tier/cluster/99"
    path.mkdir(parents=True)
    undo.callback(path.rmdir)


PLANTS = {
    "process": plant_process,
    "cgroup": plant_cgroup,
    "mount": plant_mount,
    "descriptor": plant_descriptor,
    "BPF program": plant_program,
    "image": plant_image,
}


@pytest.mark.heavy
def test_each_kind_of_leftover_is_found_and_nothing_else_is(rig):
    leftovers = Leftovers(rig)

    def expect(*kinds):
        wait_until(lambda: tuple(leftovers.find()) == kinds, lambda: f"{kinds}, and not {leftovers.find()}")

    for kind, plant in PLANTS.items():
        expect()
        with ExitStack() as undo:
            plant(rig, leftovers, undo)
            expect(kind)
    expect()


@pytest.mark.parametrize(("rise", "found"), [(0, False), (100, True)])
def test_memory_that_keeps_rising_is_found_and_a_warm_up_is_not(rise, found):
    growth = Growth()
    levels = [1000] * 20 + [9000 + rise * index for index in range(60)]
    growth.samples["host0"] = [{"KiB": level, "descriptors": 9, "threads": 2} for level in levels]
    assert bool(growth.rises()) == found


@pytest.mark.parametrize(
    ("steps", "digest", "problem"),
    [
        ("1 2 3", None, ""),
        ("1 2 3", "bad", "digests"),
        ("1 3", None, "left out"),
        ("1 2 2 3", None, "lost work"),
    ],
)
def test_a_wrong_digest_and_missing_or_repeated_steps_are_found(steps, digest, problem):
    programs = SimpleNamespace(reference_digest=lambda steps, memory, seed: f"d{steps}{memory}{seed}")
    job = Job("plain-1", Kind("plain", steps=3), seed=1, end={"state": "completed"})
    log = "".join(f"step {step}\n" for step in steps.split()) + f"digest {digest or f'd3{MEMORY}1'}\n"
    found = list(check_log(programs, job, log, may_lose_work=False))
    assert problem in found[0] if problem else not found


def breaches_among(tmp_path, kernels, sharers):
    """Each kernel is (job, pid, GPU, start), and takes a second."""
    lines = (
        {"event": "kernel", "job": job, "pid": pid, "gpu": gpu, "start": start, "end": start + 1}
        for job, pid, gpu, start in kernels
    )
    (tmp_path / "record").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return breaches([Record(tmp_path / "record")], set(sharers))


@pytest.mark.parametrize(
    ("job", "gpu", "sharers", "problem"),
    [
        ("2", "b", (), ""),
        ("2", "a", (), "two holders"),
        ("2", "a", "12", ""),
        ("1", "b", (), "two live copies"),
    ],
)
def test_two_holders_of_a_gpu_and_two_copies_of_a_job_are_found(tmp_path, job, gpu, sharers, problem):
    kernels = [("1", 10, "a", 1), (job, 20, gpu, 3), ("1", 10, "a", 5)]
    found = breaches_among(tmp_path, kernels, sharers)
    assert problem in found[0] if problem else not found


@pytest.mark.parametrize(("start", "lives_on", "found"), [(1.99, False, 0), (1.99, True, 1), (1.5, False, 1)])
def test_only_a_dying_tenant_may_reach_into_the_next_turn(tmp_path, start, lives_on, found):
    kernels = [("1", 10, "a", 1), ("2", 20, "a", start), *[("1", 10, "a", 5)] * lives_on]
    assert len(breaches_among(tmp_path, kernels, "12")) == found
