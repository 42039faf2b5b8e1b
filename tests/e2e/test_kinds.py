"""Kinds of job that cannot go down every rung still go as far as docs/limits.md says."""

import sys

import pytest
from harness.judge import assert_intact
from test_adoption import Stranger
from test_clients import bubblewrap  # noqa: F401

STEPS = 300
WITH_IO_URING = """
import ctypes, subprocess, sys
assert ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(256)) >= 0
sys.exit(subprocess.call(sys.argv[1:]))
"""
WITH_NVML = """
import ctypes, subprocess, sys
assert ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2() == 0
sys.exit(subprocess.call(sys.argv[1:]))
"""


def assert_goes_as_far_as(cluster, job, rungs, refused):
    for rung in rungs:
        cluster.suspend(job, rung)
        assert cluster.state(job) == rung
    cluster.suspend(job, refused, expect=2)
    cluster.resume(job)


@pytest.mark.parametrize("kind", ["io_uring", "nvml-monitor", "container"])
def test_it_is_paused_and_parked_but_not_stored(cluster, request, kind):
    cluster.require("store")
    wrapper = [sys.executable, "-c", WITH_NVML if kind == "nvml-monitor" else WITH_IO_URING]
    if kind == "container":
        wrapper = request.getfixturevalue("bubblewrap")
    job = cluster.submit("--", *wrapper, *cluster.programs.burn_command(steps=STEPS))
    cluster.wait_for_progress(job)
    assert_goes_as_far_as(cluster, job, ["paused", "parked"], "stored")
    assert_intact(cluster, job, steps=STEPS)


def test_an_adopted_process_is_paused_and_parked_but_not_stored(cluster):
    stranger = Stranger(cluster, steps=STEPS)
    job = stranger.job()
    stranger.wait_for_progress()
    assert_goes_as_far_as(cluster, job, ["paused", "parked"], "stored")
    stranger.assert_intact(steps=STEPS)


def test_a_job_with_managed_memory_is_paused_but_not_parked(cluster):
    job = cluster.submit("--", *cluster.programs.burn_command("--managed", steps=STEPS))
    cluster.wait_for_progress(job)
    assert_goes_as_far_as(cluster, job, ["paused"], "parked")
    assert_intact(cluster, job, steps=STEPS)
