"""What several tests ask of a job."""

import signal
from contextlib import suppress
from os import kill
from shutil import which

from harness.support import read_proc, require, wait_until

PROTECTED = ("--min-runtime", "1h")
# A simulated step takes no more CPU for being long.
SLOW_STEP_MS = 40
# What `lasting_burn` does: 3 s of work.
STEPS = 300


def assert_intact(cluster, job, steps, **burn):
    """The burn completes, having done each step once, with the digest that it has when it runs alone."""
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=steps, **burn)
    assert cluster.steps(job) == list(range(1, steps + 1))


def endings(view):
    return [stint["ended_by"] for stint in view["stints"]]


def running_burn(cluster, *submit_options, **burn):
    """A burn that has done its first steps."""
    job = cluster.burn(*submit_options, **burn)
    cluster.wait_for_progress(job, 2)
    return job


def slow_burn(cluster, *submit_options, **burn):
    """A running burn that is still at work after several commands, even where each takes a second."""
    return running_burn(cluster, *submit_options, step_ms=SLOW_STEP_MS, **burn)


def lasting_burn(cluster, *options, seed=1):
    """A burn that has begun, and that does not exit before `let_finish`, however slow the test is."""
    script = '"$@" && until [ -e finish ]; do sleep 0.05; done'
    burn = cluster.programs.burn_command(steps=STEPS, seed=seed)
    job = cluster.submit(*options, "--", "sh", "-c", script, "sh", *burn)
    cluster.wait_for(job, lambda _: cluster.steps(job))
    return job


def let_finish(cluster):
    (cluster.work / "finish").touch()


def occupy(cluster):
    """A protected job that holds one GPU and does nothing."""
    job = cluster.submit(*PROTECTED, "--", "sleep", 3600)
    cluster.wait_for(job, "running")
    return job


def displace(cluster, occupant):
    """On a host with two GPUs, of which `occupant` holds one: takes the other, and frees that one."""
    successor = occupy(cluster)
    cluster.cancel(occupant)
    return successor


def helpers(cluster, program):
    """The pids of this cluster's own processes that run `program`."""
    return [
        pid for pid in cluster.processes() if any(w.endswith(program) for w in read_proc(pid, "cmdline")[:4])
    ]


def kill_helpers(cluster, program):
    pids = wait_until(lambda: helpers(cluster, program), f"a {program}")
    for pid in pids:
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)


def wrap_criu(cluster, before="", after=""):
    """A program for `--criu` that runs the real CRIU between the shell commands `before` and `after`."""
    home = cluster.programs.prefix / "lib/criu"
    real = f"{home}/ld.so --library-path {home}/lib {home}/criu" if home.exists() else which("criu")
    require(real, "CRIU is missing: run scripts/build")
    wrapper = cluster.root / "criu"
    # -p keeps the effective uid where that differs from the real one.
    wrapper.write_text(f'#!/bin/bash -p\n{before}\n{real} "$@" || exit\n{after}\n')
    wrapper.chmod(0o755)
    return wrapper
