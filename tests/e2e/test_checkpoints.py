"""Saving a job that runs on, and what that is worth when something fails."""

import os
import signal

import pytest
from harness.images import (
    assert_redone,
    flip_a_bit,
    harm,
    kill_agent_in_step,
    local_image,
    nearly_full,
    restart_with_small_disk,
    shared_entries,
    wait_until_shared,
)
from harness.judge import (
    PROTECTED,
    assert_intact,
    endings,
    helpers,
    kill_helpers,
    running_burn,
    slow_burn,
    wrap_criu,
)
from harness.support import USER, wait_until

STEPS = 300


def test_a_checkpoint_leaves_a_job_in_its_stint_and_in_its_state(cluster):
    cluster.require("store")
    job = slow_burn(cluster, *PROTECTED, steps=STEPS, more=["--fork-children", 1])
    assert f"job {job} is saved in image 1" in cluster.gpurota("checkpoint", job).stdout
    cluster.wait_for_progress(job)
    for state in ("paused", "parked"):
        cluster.suspend(job, state)
        view = cluster.json("checkpoint", job)
        assert (view["state"], view["images"][0]["current"]) == (state, state == "parked")
    assert [image["number"] for image in cluster.json("images", "list")["items"]][:2] == [3, 2]
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)
    assert endings(cluster.show(job)) == ["park", "exit"]


def test_a_job_that_is_killed_goes_on_from_its_latest_periodic_checkpoint(cluster):
    cluster.require("store")
    job = slow_burn(cluster, "--checkpoint-every", "500ms", steps=STEPS)
    cluster.wait_for(job, lambda view: view["images"] and view["images"][0]["number"] >= 4)
    cluster.suspend(job, "paused")
    wait_until_shared(cluster, job)
    wait_until(lambda: len(shared_entries(cluster, job)) == 2, "the older images to be collected")
    (init,) = helpers(cluster, "/init")
    os.kill(init, signal.SIGKILL)
    cluster.wait_for(job, "stored")
    cluster.resume(job)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=STEPS)
    view = cluster.show(job)
    assert (endings(view), view["restart_count"]) == (["fault", "exit"], 0)


@pytest.mark.parametrize("step", ["PARK", "DUMP", "UNPARK"])
def test_the_agent_can_be_killed_at_any_step_of_a_checkpoint(cluster, messages, step):
    cluster.require("store")
    job = slow_burn(cluster, steps=STEPS, memory="64M")
    client = kill_agent_in_step(cluster, messages, job, step, "checkpoint", job)
    assert "is saved" in cluster.finish(client).stdout
    assert_intact(cluster, job, steps=STEPS, memory="64M")
    assert endings(cluster.show(job)) == ["exit"]


def test_a_job_whose_criu_is_killed_goes_on_from_its_last_image(make_cluster):
    cluster = make_cluster(start=False)
    doomed = cluster.root / "doomed"
    cluster.start(agent=["--criu", wrap_criu(cluster, f"if rm {doomed} 2>/dev/null; then kill -9 $$; fi")])
    cluster.require("store")
    job = slow_burn(cluster, steps=STEPS)
    cluster.gpurota("checkpoint", job)
    cluster.wait_for_progress(job, 5)
    doomed.touch()
    assert "CRIU was killed" in cluster.gpurota("checkpoint", job, expect=2).stderr
    assert_redone(cluster, job, steps=STEPS)
    assert "its last image" in cluster.show(job)["stints"][0]["reason"]


def test_a_job_that_the_driver_kills_in_a_checkpoint_goes_on_from_its_last_image(cluster):
    cluster.require("store")
    job = slow_burn(cluster, steps=STEPS)
    cluster.gpurota("checkpoint", job)
    cluster.wait_for_progress(job, 5)
    cluster.inject("fault", "checkpoint", "crash", "--count", 1)
    assert "its last image" in cluster.gpurota("checkpoint", job, expect=2).stderr
    assert_redone(cluster, job, steps=STEPS)


def test_a_job_outlives_a_driver_helper_that_is_killed_in_its_checkpoint(cluster):
    cluster.require("store")
    job = slow_burn(cluster, steps=STEPS)
    cluster.gpurota("checkpoint", job)
    cluster.inject("fault", "checkpoint", "hang", "--count", 1)
    client = cluster.start_gpurota("checkpoint", job)
    wait_until(lambda: cluster.record().select("fault"), "the hang")
    kill_helpers(cluster, "gpurota-driver-helper")
    cluster.inject("clear")
    cluster.finish(client, expect=None)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=STEPS)
    assert cluster.show(job)["restart_count"] == 0


def test_a_long_checkpoint_shows_its_progress(make_cluster):
    cluster = make_cluster(start=False)
    slow = cluster.root / "slow"
    cluster.start(agent=["--criu", wrap_criu(cluster, f"while [ -e {slow} ]; do sleep 0.05; done")])
    cluster.require("store")
    job = running_burn(cluster, steps=10**6)
    slow.touch()
    client = cluster.start_gpurota("checkpoint", job)
    try:
        assert cluster.wait_for(job, lambda view: view["progress"])["progress"]["doing"] == "storing"
        assert f"job {job} is storing: " in client.stderr.readline()
    finally:
        slow.unlink()
    cluster.finish(client)
    cluster.wait_for(job, lambda view: not view["progress"])


def test_with_no_shared_tier_a_damaged_image_gives_way_to_the_one_before(make_cluster):
    cluster = make_cluster("--no-shared-tier")
    cluster.require("store")
    job = slow_burn(cluster, steps=STEPS)
    cluster.gpurota("checkpoint", job)
    cluster.wait_for_progress(job, 5)
    cluster.suspend(job, "stored")
    harm(local_image(cluster, job, 2), flip_a_bit)
    cluster.resume(job)
    assert any("goes on from image 1" in note for note in cluster.wait_for(job, "running")["notes"])
    assert_redone(cluster, job, steps=STEPS)


def test_a_full_disk_fails_a_checkpoint_and_a_store_but_not_the_job(cluster):
    cluster.require("store")
    disk = restart_with_small_disk(cluster, cluster.dir / "host0/jobs", "128m")
    job = slow_burn(cluster, steps=STEPS)
    with nearly_full(disk):
        assert "it stays running" in cluster.gpurota("checkpoint", job, expect=2).stderr
        cluster.wait_for_progress(job)
        assert "it stays parked" in cluster.suspend(job, "stored", expect=2).stderr
        assert not list(disk.glob(f"{job}/images/*"))
    cluster.suspend(job, "stored")
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)


def test_an_image_that_criu_cannot_restore_can_be_dropped_for_the_one_before(make_cluster):
    cluster = make_cluster(start=False)
    refuses = 'case "$1 $GPUROTA_RESTORE_IMAGE" in "restore "*/images/2) exit 1 ;; esac'
    cluster.start(agent=["--criu", wrap_criu(cluster, refuses)])
    cluster.require("store")
    job = slow_burn(cluster, steps=STEPS)
    cluster.gpurota("checkpoint", job)
    assert "only a stored job" in cluster.gpurota("images", "drop", job, 1, expect=2).stderr
    cluster.wait_for_progress(job, 5)
    cluster.suspend(job, "stored")
    cluster.resume(job)
    cluster.wait_for(job, lambda view: view["held"] and "CRIU failed" in view["reason"])
    assert "not the newest" in cluster.gpurota("images", "drop", job, 1, expect=2).stderr
    assert "only its owner" in cluster.gpurota("images", "drop", job, 2, user=USER, expect=2).stderr
    for _ in range(2):
        assert f"job {job} goes on from image 1" in cluster.gpurota("images", "drop", job, 2).stdout
    assert "is all that" in cluster.gpurota("images", "drop", job, 1, expect=2).stderr
    cluster.restart("leader", "host0")
    cluster.resume(job)
    assert_redone(cluster, job, steps=STEPS)


def test_a_cancel_calls_off_a_checkpoint_and_the_job_gets_its_warning(make_cluster):
    cluster = make_cluster(start=False)
    began = cluster.root / "began"
    slow = f"case $* in dump*/jobs/*) touch {began}; until [ -e called-off ]; do sleep 0.05; done ;; esac"
    cluster.start(agent=["--criu", wrap_criu(cluster, slow)])
    cluster.require("store")
    job = cluster.submit("--", "sh", "-c", 'trap "echo warned; exit" TERM; echo ready; sleep 3600 & wait')
    cluster.wait_for_log(job, "ready")
    client = cluster.start_gpurota("checkpoint", job)
    wait_until(began.exists, "CRIU")
    cluster.cancel(job)
    assert "before it could be saved" in cluster.finish(client, expect=2).stderr
    assert "warned" in cluster.log(job)
    assert "STEP_DUMP failed: the job is being cancelled" in cluster.daemon_log("host0")
