"""A rung that fails leaves the job as it was, or says what it cost."""

import sys

import pytest
from harness.judge import PROTECTED, assert_intact, endings, running_burn, wrap_criu
from harness.programs import steps_in
from harness.support import wait_until

NOT_SUPPORTED, OUT_OF_MEMORY, UNKNOWN = 801, 2, 999


@pytest.mark.parametrize(
    "call, code", [("lock", UNKNOWN), ("checkpoint", NOT_SUPPORTED), ("checkpoint", OUT_OF_MEMORY)]
)
def test_a_refused_park_leaves_the_job_running_and_can_be_tried_again(cluster, call, code):
    job = running_burn(cluster, steps=500)
    cluster.inject("fault", call, "error", code, "--count", 1)
    refusal = cluster.suspend(job, expect=2).stderr
    assert f"job {job} cannot be parked: the driver could not {call} pid" in refusal
    assert "it stays running on host0" in refusal
    cluster.wait_for_progress(job, 3)
    cluster.suspend(job)
    cluster.resume(job)
    assert_intact(cluster, job, steps=500)
    assert endings(cluster.show(job)) == ["park", "exit"]


def test_a_park_that_fails_half_way_brings_the_first_half_back(cluster):
    words = [
        " ".join(map(str, cluster.programs.burn_command(*more, steps=400))) for more in ([], ["--managed"])
    ]
    (cluster.work / "managed").touch()
    job = cluster.submit("--", "sh", "-c", f"env -u LD_PRELOAD {words[1]} >managed & exec {words[0]}")
    cluster.wait_for_progress(job)
    wait_until(lambda: steps_in((cluster.work / "managed").read_text()), "the second process")
    cluster.suspend(job, expect=2)
    assert [entry.result for entry in cluster.record().select("checkpoint", call="restore")] == [0]
    assert_intact(cluster, job, steps=400)


def test_a_lock_that_times_out_leaves_the_job_running(make_cluster):
    cluster = make_cluster(agent=["--lock-timeout", "100ms"])
    job = cluster.burn(steps=2, step_ms=3000)
    cluster.wait_for_progress(job)
    assert "did not finish within" in cluster.suspend(job, expect=2).stderr
    assert_intact(cluster, job, steps=2)
    assert endings(cluster.show(job)) == ["exit"]


def test_a_lock_that_hangs_leaves_the_job_running_and_the_agent_at_work(make_cluster):
    cluster = make_cluster(gpus=2, agent=["--lock-timeout", "1s"])
    job = running_burn(cluster, steps=100000)
    gpu = cluster.gpus().index(cluster.show(job)["stints"][0]["gpus"][0])
    cluster.inject("fault", "lock", "hang", "--count", 1, gpu=gpu)
    suspending = cluster.start_gpurota("suspend", job)
    other = running_burn(cluster, steps=100000)
    cluster.suspend(other)
    assert suspending.poll() is None
    assert "did not answer" in cluster.finish(suspending, expect=2).stderr
    cluster.wait_for_progress(job, 3)


def test_a_preempted_job_is_parked_at_the_second_try(cluster):
    job = running_burn(cluster, steps=500)
    cluster.inject("fault", "lock", "error", UNKNOWN, "--count", 1)
    cluster.wait(cluster.submit(*PROTECTED, "--", "true"))
    assert_intact(cluster, job, steps=500)
    assert endings(cluster.show(job)) == ["park", "exit"]


def test_a_job_with_managed_memory_is_told_so_and_requeued_when_it_must_go(cluster):
    job = running_burn(cluster, steps=100000, more=["--managed"])
    cluster.wait_for(job, lambda view: "managed memory" in str(view["obstacles"]))
    cluster.wait(cluster.submit(*PROTECTED, "--", "true"))
    first = cluster.show(job)["stints"][0]
    assert first["ended_by"] == "requeue"
    assert "managed memory" in first["reason"]
    assert not cluster.record().select("checkpoint")


HAS_NCCL_NAMES = """
import os, socket, time
rank = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
rank.bind(f"\\0/tmp/nccl-socket-{os.getpid()}-{os.urandom(8).hex()}")
time.sleep(3600)
"""


def test_processes_with_the_marks_of_nccl_ranks_are_never_locked(cluster):
    job = cluster.submit("--", "sh", "-c", '"$@" & "$@" & wait', "sh", sys.executable, "-c", HAS_NCCL_NAMES)
    cluster.wait_for(job, lambda view: "NCCL ranks" in str(view["obstacles"]))
    assert "NCCL ranks" in cluster.suspend(job, expect=2).stderr


def test_an_old_driver_leaves_only_pause_and_requeue(make_cluster):
    cluster = make_cluster(simgpu=["--driver-version", "550.54"])
    job = running_burn(cluster, steps=100000)
    assert "cannot park" in cluster.suspend(job, expect=2).stderr
    cluster.suspend(job, "paused")
    cluster.wait(cluster.submit(*PROTECTED, "--", "true"))
    assert endings(cluster.show(job))[0] == "requeue"


def test_a_park_without_host_memory_is_refused(make_cluster):
    cluster = make_cluster(agent=["--min-free-memory", "1024T"])
    job = running_burn(cluster, steps=300)
    assert "host memory" in cluster.suspend(job, expect=2).stderr
    assert_intact(cluster, job, steps=300)
    assert not cluster.record().select("checkpoint", call="checkpoint")


@pytest.mark.parametrize("call, fault", [("lock", "crash"), ("checkpoint", "terminal")])
def test_a_job_that_the_driver_ruins_starts_again_and_is_told_why(cluster, call, fault):
    job = running_burn(cluster, steps=300)
    cluster.inject("fault", call, fault, "--count", 1)
    assert "starts again" in cluster.suspend(job, expect=2).stderr
    cluster.resume(job)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=300)
    assert endings(cluster.show(job)) == ["fault", "exit"]
    assert "driver" in cluster.show(job)["stints"][0]["reason"]


def test_a_job_that_the_driver_ruins_goes_on_from_its_last_image(cluster):
    cluster.require("store")
    job = running_burn(cluster, steps=500)
    cluster.suspend(job, "stored")
    saved = len(cluster.steps(job))
    cluster.resume(job)
    cluster.wait_for_progress(job, 5)
    cluster.inject("fault", "lock", "crash", "--count", 1)
    assert "last image" in cluster.suspend(job, expect=2).stderr
    lost = len(cluster.steps(job))
    cluster.resume(job)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=500)
    assert cluster.steps(job) == [*range(1, lost + 1), *range(saved + 1, 501)]


def test_a_worker_that_the_driver_kills_is_a_fault_though_its_launcher_reports_it_late(cluster):
    launcher = ["sh", "-c", '"$@" || { sleep 3; exit 1; }', "sh"]
    job = cluster.submit("--", *launcher, *cluster.programs.burn_command(steps=300))
    cluster.wait_for_progress(job)
    cluster.inject("fault", "lock", "crash", "--count", 1)
    cluster.suspend(job)
    cluster.resume(job)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=300)
    assert endings(cluster.show(job)) == ["park", "fault", "exit"]


def test_an_image_that_never_comes_back_is_given_up_for_a_fresh_start(cluster):
    cluster.require("store")
    job = running_burn(cluster, steps=300)
    cluster.suspend(job, "stored")
    cluster.inject("fault", "restore", "terminal")
    cluster.resume(job)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=300)
    assert cluster.show(job)["restart_count"] == 1


def test_a_job_whose_criu_was_killed_is_not_trusted_to_run_on(make_cluster):
    cluster = make_cluster(start=False)
    doomed = cluster.root / "doomed"
    cluster.start(agent=["--criu", wrap_criu(cluster, f"if rm {doomed} 2>/dev/null; then kill -9 $$; fi")])
    cluster.require("store")
    job = running_burn(cluster, steps=300)
    doomed.touch()
    assert "CRIU was killed" in cluster.suspend(job, "stored", expect=2).stderr
    cluster.resume(job)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=300)
    assert cluster.show(job)["restart_count"] == 1


def test_a_child_forked_without_the_shim_blocks_a_store_and_is_named(cluster):
    cluster.require("store")
    job = cluster.submit(
        "--", "env", "-u", "LD_PRELOAD", *cluster.programs.burn_command("--fork-children", 1, steps=400)
    )
    cluster.wait_for_progress(job)
    assert "forked without the shim" in cluster.suspend(job, "stored", expect=2).stderr
    cluster.resume(job)
    assert_intact(cluster, job, steps=400)


@pytest.mark.parametrize("rung", ["parked", "stored"])
def test_a_restore_is_never_tried_without_room(make_cluster, rung):
    cluster = make_cluster(gpus=2, agent=["--without", "device-filter"])
    if rung == "stored":
        cluster.require("store")
    # With no filter, a job on one GPU can fill the other, and neither daemon expects that.
    script = 'while [ ! -s gpu ]; do sleep 0.05; done; CUDA_VISIBLE_DEVICES=$(cat gpu) exec "$@"'
    burn = cluster.programs.burn_command(steps=100000, memory="150M")
    squatter = cluster.submit(*PROTECTED, "--", "sh", "-c", script, "sh", *burn)
    cluster.wait_for(squatter, "running")
    job = running_burn(cluster, *PROTECTED, steps=400, memory="150M")
    cluster.suspend(job, rung)
    (gpu,) = cluster.show(job)["stints"][0]["gpus"]
    (cluster.work / "gpu").write_text(gpu)
    cluster.wait_for_progress(squatter)
    cluster.resume(job)
    view = cluster.wait_for(job, lambda view: "is free" in view["reason"])
    assert view["state"] == rung
    assert not cluster.record().select("checkpoint", call="restore")

    cluster.cancel(squatter)
    assert_intact(cluster, job, steps=400, memory="150M")
    assert [entry.result for entry in cluster.record().select("checkpoint", call="restore")] == [0]
