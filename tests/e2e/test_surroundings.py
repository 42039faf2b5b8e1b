"""What the driver, CRIU and the kernel are documented to do at awkward moments."""

import ctypes
import json
import os
import sys

import pytest
from harness.judge import PROTECTED, assert_intact, endings, kill_helpers, running_burn
from harness.support import USER, require, require_root, wait_until

# The child waits at the FIFO before it executes its program, and its parent waits in vfork.
SPAWNS_SLOWLY = """
import os, time
steps = [(os.POSIX_SPAWN_OPEN, 9, "fifo", os.O_RDONLY, 0), (os.POSIX_SPAWN_CLOSE, 9)]
child = os.posix_spawn("/bin/true", ["true"], {}, file_actions=steps)
while not os.path.exists("go"):
    time.sleep(0.05)
print("child", os.waitpid(child, 0)[1])
"""

NOT_INITIALIZED = 3
SYS_ADD_KEY, SYS_KEYCTL, JOIN_SESSION_KEYRING, SESSION_KEYRING = 248, 250, 1, -3


def test_a_job_that_was_parked_while_starting_a_program_is_stored(cluster):
    cluster.require("store")
    os.mkfifo(cluster.work / "fifo")
    job = cluster.submit("--", sys.executable, "-c", SPAWNS_SLOWLY)
    wait_until(
        lambda: sum(line.startswith(sys.executable) for line in cluster.job_processes(job).values()) == 2,
        "the child",
    )
    cluster.suspend(job)
    assert "in the middle of starting a program" in cluster.suspend(job, "stored", expect=2).stderr
    with os.fdopen(os.open(cluster.work / "fifo", os.O_RDWR)):
        cluster.suspend(job, "stored")
    (cluster.work / "go").touch()
    cluster.resume(job)
    cluster.wait(job)
    assert cluster.log(job) == "child 0\n"


def test_a_job_has_none_of_the_agents_keys_before_or_after_a_store(make_cluster):
    require_root()
    libc = ctypes.CDLL(None)
    require(libc.syscall(SYS_KEYCTL, JOIN_SESSION_KEYRING, None) > 0, "keyrings are not available")
    assert libc.syscall(SYS_ADD_KEY, b"user", b"the-agents-key", b"x", 1, SESSION_KEYRING) > 0
    cluster = make_cluster()
    cluster.require("store")
    assert "the-agents-key" in cluster.execute("cat", "/proc/keys", user=USER).stdout
    script = "cat /proc/keys; echo waiting; until [ -e go ]; do sleep 0.05; done; cat /proc/keys"
    job = cluster.submit("--", "sh", "-c", script, user=USER)
    cluster.wait_for_log(job, "waiting")
    cluster.suspend(job, "stored")
    (cluster.work / "go").touch()
    cluster.resume(job)
    cluster.wait(job)
    assert "the-agents-key" not in cluster.log(job)


def lose_the_other_gpu(make_cluster, persistence):
    """A burn, on a host where cuInit fails for the agent's helpers, and the index of the lost GPU."""
    cluster = make_cluster(gpus=2, agent=["--health-rule=lost=note"], simgpu=["--persistence", persistence])
    job = running_burn(cluster, *PROTECTED, steps=600, step_ms=20)
    other = 1 - cluster.gpus().index(cluster.show(job)["stints"][0]["gpus"][0])
    cluster.inject("lost", gpu=other)
    return cluster, job, other


def test_an_agent_that_starts_beside_a_lost_gpu_still_parks_jobs(make_cluster):
    cluster, job, _ = lose_the_other_gpu(make_cluster, "on")
    cluster.restart("host0")
    cluster.suspend(job)
    cluster.resume(job)
    assert_intact(cluster, job, steps=600)
    assert endings(cluster.show(job)) == ["park", "exit"]


def test_without_persistence_such_a_job_resumes_once_cuda_can_start(make_cluster):
    cluster, job, other = lose_the_other_gpu(make_cluster, "off")
    kill_helpers(cluster, "gpurota-driver-helper")
    cluster.suspend(job)
    cluster.resume(job)
    wait_until(lambda: cluster.record().select("checkpoint", call="restore"), "a refused restore")
    assert cluster.record().select("checkpoint", call="restore")[0].result == NOT_INITIALIZED
    cluster.inject("clear", gpu=other)
    assert_intact(cluster, job, steps=600)


@pytest.mark.parametrize("trouble, verdict", [("nvlink-asleep", "passed"), ("nvlink-lossy", "failed")])
def test_the_burn_in_sends_data_over_the_links(workspace, trouble, verdict):
    devices = workspace.use_simulated_driver(gpus=2)
    host = devices.parent
    workspace.execute(workspace.programs.simgpu, "inject", "--dir", host.parent, host.name, 1, trouble)
    said = workspace.gpurota("selftest", "--quick", "--json", expect=int(verdict == "failed")).stdout
    results = {check["name"]: check["result"] for check in json.loads(said)["checks"]}
    assert results == {"gpu 0": "passed", "gpu 1": "passed", "links 0,1": verdict}
