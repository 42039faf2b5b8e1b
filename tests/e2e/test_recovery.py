"""What a job is left with when its host is given up, or is not ready for it."""

import os
import shutil
import signal

from harness.images import assert_redone, block_host, shared_image, wait_until_shared
from harness.judge import PROTECTED, assert_intact, endings, helpers, running_burn
from harness.support import wait_until

STEPS = 300


def test_a_checkpoint_waits_for_a_directory_that_is_away(cluster):
    cluster.require("store")
    home = cluster.work / "home"
    home.mkdir()
    job = running_burn(cluster, "-o", home / "log", steps=STEPS, step_ms=30)
    cluster.gpurota("checkpoint", job)
    cluster.wait_for_progress(job, 2)
    away = home.rename(cluster.work / "away")
    (init,) = helpers(cluster, "/init")
    os.kill(init, signal.SIGKILL)
    assert "its log" in cluster.wait_for(job, lambda view: "held" in str(view["reason"]))["reason"]
    away.rename(home)
    cluster.resume(job)
    assert_redone(cluster, job, steps=STEPS)


def test_an_image_that_another_host_has_read_ahead_is_not_fetched_again(make_cluster):
    cluster = make_cluster(hosts=2)
    cluster.require("store", "move", "device_filter")
    block_host(cluster, "host0")
    job = running_burn(cluster, "--min-runtime", "200ms", steps=STEPS)
    cluster.suspend(job, "stored")
    number = wait_until_shared(cluster, job)["number"]
    block_host(cluster, "host1")
    cluster.cancel(1)
    script = "trap '' TERM; echo ready; until [ -e go ]; do sleep 0.05; done"
    slow = cluster.submit("--on-preempt", "cancel", "--", "sh", "-c", script)
    cluster.wait_for_log(slow, "ready")
    cluster.resume(job)
    wait_until(lambda: "has been read ahead" in cluster.daemon_log("host0"), "a read ahead")
    assert cluster.state(job) == "stored"
    shutil.rmtree(shared_image(cluster, job, number))
    (cluster.work / "go").touch()
    assert_intact(cluster, job, steps=STEPS)
    assert [stint["host"] for stint in cluster.show(job)["stints"]] == ["host1", "host0"]


def test_a_job_that_is_discarded_while_it_runs_is_dead_before_it_goes_on_elsewhere(make_cluster):
    cluster = make_cluster(hosts=2)
    cluster.require("store", "move", "device_filter")
    cluster.gpurota("cordon", "host0")
    job = running_burn(cluster, *PROTECTED, steps=10**6)
    cluster.gpurota("checkpoint", job)
    wait_until_shared(cluster, job)
    cluster.gpurota("uncordon", "host0")
    first = set(cluster.job_processes(job))
    cluster.gpurota("fence", "host1", "--now")
    view = cluster.wait_for(job, lambda view: (view["state"], view["host"]) == ("running", "host0"))
    assert first and not first & set(cluster.processes())
    assert not (cluster.dir / f"host1/jobs/{job}").exists()
    assert (endings(view), view["restart_count"]) == (["fault", None], 0)
    cluster.wait_for_progress(job, 2)
