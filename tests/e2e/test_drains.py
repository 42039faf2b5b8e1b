"""Emptying hosts and GPUs, and fencing dead hosts."""

import json
import os
import signal
from contextlib import suppress

from harness.judge import (
    PROTECTED,
    STEPS,
    assert_intact,
    endings,
    lasting_burn,
    let_finish,
    occupy,
    running_burn,
)
from harness.support import USER, is_alive, require_root, wait_until
from test_adoption import Stranger


def on_host0(cluster, start):
    """Of two hosts, without tying the job to it as -w would."""
    cluster.gpurota("cordon", "host1")
    job = start(cluster)
    cluster.gpurota("uncordon", "host1")
    return job


def power_off(cluster, host, *jobs):
    """Ends the host's agent and all that its jobs run."""
    cluster.kill(host)
    for job in jobs:
        for pid in cluster.job_processes(job):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    wait_until(lambda: cluster.host(host)["state"] == "unreachable", "the leader to notice")


def test_a_drain_cuts_no_window_and_every_job_ends_elsewhere_intact(make_federation):
    cluster = make_federation(hosts=3, gpus=2)
    cluster.require("store", "move")
    cluster.gpurota("cordon", "host[0,2]")
    parked = lasting_burn(cluster, seed=1)
    cluster.suspend(parked)
    unprotected = lasting_burn(cluster, seed=2)
    protected = lasting_burn(cluster, "--min-runtime", "3s", seed=3)
    jobs = [parked, unprotected, protected]
    assert {cluster.show(job)["host"] for job in jobs} == {"host1"}
    cluster.gpurota("uncordon", "host0,host2")

    drained = cluster.gpurota("drain", "host1", "--reason", "new fans")
    assert drained.stdout == "host1 is drained\n"
    assert "host1 should be empty at" in drained.stderr
    assert (cluster.host("host1")["state"], cluster.host("host1")["reason"]) == ("drained", "new fans")
    # Nothing may depend on the host any more.
    power_off(cluster, "host1")
    cluster.resume(parked)
    let_finish(cluster)
    for seed, job in enumerate(jobs, 1):
        assert_intact(cluster, job, steps=STEPS, seed=seed)
        assert cluster.show(job)["host"] != "host1"
    first = cluster.show(protected)["stints"][0]
    assert (first["ran_s"] >= 3, first["window_cut_s"], first["ended_by"]) == (True, 0, "store")
    assert "host1 was drained by" in first["reason"]

    cluster.gpurota("hosts", "remove", "host1")
    assert [host["name"] for host in cluster.hosts()] == ["head", "host0", "host2"]


def test_with_no_shared_tier_jobs_go_on_after_the_reboot(make_cluster):
    cluster = make_cluster("--no-shared-tier", hosts=2)
    cluster.require("store")
    job = on_host0(cluster, lasting_burn)
    assert "no shared tier" in cluster.gpurota("drain", "host0").stderr
    assert (cluster.state(job), cluster.job_processes(job)) == ("stored", {})
    cluster.restart("host0", "leader")
    wait_until(lambda: cluster.host()["state"] == "drained", "the host's return")
    assert cluster.state(job) == "stored"
    cluster.gpurota("uncordon", "host0")
    let_finish(cluster)
    assert_intact(cluster, job, steps=STEPS)
    assert {stint["host"] for stint in cluster.show(job)["stints"]} == {"host0"}


def test_only_now_cuts_a_window_and_watching_can_stop_in_three_ways(make_cluster):
    cluster = make_cluster(hosts=2)
    cluster.require("store")
    job = on_host0(cluster, occupy)
    (plan,) = cluster.json("drain", "host0", "--dry-run")["items"]
    (leaver,) = plan["jobs"]
    assert plan["empty_at"] >= leaver["protected_until"] > cluster.show(job)["stints"][0]["began"] + 3599
    assert (leaver["loses_state"], cluster.host()["state"]) == (None, "ready")

    assert "deadline has passed" in cluster.gpurota("drain", "host0", "--deadline", "200ms", expect=1).stderr
    for end, code, state in (
        (lambda watcher: watcher.send_signal(signal.SIGINT), 130, "draining"),
        (lambda _: cluster.gpurota("uncordon", "host0"), 1, "ready"),
    ):
        watcher = cluster.start_gpurota("drain", "host0")
        assert "should be empty" in watcher.stderr.readline()
        end(watcher)
        cluster.finish(watcher, expect=code)
        assert cluster.host()["state"] == state
    assert endings(cluster.show(job)) == [None]

    cluster.gpurota("drain", "host0", "--now")
    view = cluster.wait_for(job, lambda view: view["state"] == "running" and view["host"] == "host1")
    assert view["stints"][0]["window_cut_s"] > 3000
    assert "its window was cut by" in cluster.gpurota("show", job).stdout


def test_tenants_move_and_an_adopted_process_is_ended_as_the_dry_run_says(make_cluster):
    cluster = make_cluster(hosts=2, gpus=2)
    cluster.require("store", "move")
    cluster.gpurota("cordon", "host1")
    tenants = [lasting_burn(cluster, "--share-gpu", "--gpu-memory", "100M", seed=seed) for seed in (1, 2)]
    stranger = Stranger(cluster, settings={"GPUROTA_MIN_RUNTIME": "1s"}, steps=100_000)
    adopted = stranger.job()
    stranger.wait_for_progress()
    cluster.gpurota("uncordon", "host1")
    plan = cluster.gpurota("drain", "host0", "--dry-run").stdout
    (loser,) = (line for line in plan.splitlines() if "loses" in line)
    assert loser.startswith(f"job {adopted} of")
    cluster.gpurota("drain", "host0")
    assert (cluster.state(adopted), is_alive(stranger.process.pid)) == ("cancelled", False)
    let_finish(cluster)
    for seed, job in enumerate(tenants, 1):
        assert_intact(cluster, job, steps=STEPS, seed=seed)
        assert cluster.show(job)["host"] == "host1"


def test_one_gpu_is_drained_and_its_job_goes_on_with_another(make_cluster):
    cluster = make_cluster(gpus=2)
    cluster.require("park", "move")
    job = lasting_burn(cluster)
    assert cluster.gpurota("drain", "host0:0").stdout == "host0:0 is drained\n"
    assert [gpu["state"] for gpu in cluster.host()["gpus"]] == ["drained", "ready"]
    assert "host0:0" in cluster.gpurota("hosts").stdout
    let_finish(cluster)
    assert_intact(cluster, job, steps=STEPS)
    assert [stint["gpus"] for stint in cluster.show(job)["stints"]] == [[gpu] for gpu in cluster.gpus()]


def test_a_fenced_hosts_jobs_go_on_from_their_last_shared_image(make_cluster):
    cluster = make_cluster(hosts=2, gpus=2)
    cluster.require("store", "move")
    cluster.gpurota("cordon", "host0")
    saved = lasting_burn(cluster, *PROTECTED)
    cluster.gpurota("checkpoint", saved)
    cluster.wait_for(saved, lambda view: any(image["shared"] for image in view["images"]))
    unsaved = occupy(cluster)
    cluster.gpurota("uncordon", "host0")
    power_off(cluster, "host1", saved)
    assert (cluster.state(saved), cluster.state(unsaved)) == ("unknown", "unknown")
    stray = set(cluster.job_processes(unsaved))

    fates = json.loads(cluster.gpurota("fence", "host1", "--json").stdout)["items"][0]["jobs"]
    assert ["starts again" in job["loses_state"] for job in fates] == [False, True]
    let_finish(cluster)
    view = cluster.wait(saved)
    assert (endings(view), view["host"], view["restart_count"]) == (["fault", "exit"], "host0", 0)
    assert f"digest {cluster.programs.reference_digest(steps=STEPS, seed=1)}" in cluster.log(saved)
    assert cluster.steps(saved).count(1) == 1
    cluster.wait_for(unsaved, lambda view: view["state"] == "running" and view["restart_count"] == 1)

    assert stray
    cluster.up()
    wait_until(lambda: not stray & set(cluster.processes()), "the end of the old copy")
    assert cluster.host("host1")["state"] == "fenced"
    cluster.gpurota("uncordon", "host1")
    cluster.wait(cluster.submit("-w", "host1", "-G", 2, "--", "true"))


def test_a_parked_job_moves_to_a_free_host_by_itself(make_cluster):
    cluster = make_cluster(hosts=2)
    cluster.require("store", "move")
    job = on_host0(cluster, lasting_burn)
    cluster.submit("-w", "host0", *PROTECTED, "--", "sleep", 3600)
    cluster.wait_for(job, lambda view: view["host"] == "host1")
    let_finish(cluster)
    assert_intact(cluster, job, steps=STEPS)


def test_bad_orders_are_refused_and_change_nothing(cluster):
    for words, line in (
        (["drain"], "no host was named"),
        (["drain", "host0", "hots0"], "the nearest is 'host0'"),
        (["cordon", "host[3-1]"], "rising range"),
        (["cordon", "host0:1"], "has no GPU 1"),
        (["drain", "host0", "--deadline", "5"], "--deadline"),
        (["fence", "host0:0"], "only a whole host"),
        (["hosts", "remove", "host0"], "stop its agent first"),
    ):
        assert line in cluster.gpurota(*words, expect=2).stderr
    require_root()
    for command in ("cordon", "drain", "uncordon", "fence"):
        assert "only an operator" in cluster.gpurota(command, "host0", user=USER, expect=2).stderr
    assert (cluster.host()["state"], cluster.host()["closures"]) == ("ready", [])


def test_a_job_that_a_drain_starts_again_is_not_said_to_wait_for_its_host(make_cluster):
    cluster = make_cluster(hosts=2, agent=["--without", "store", "--without", "device-filter"])
    job = running_burn(cluster, steps=100000)
    cluster.suspend(job)
    host = cluster.show(job)["host"]
    done = cluster.gpurota("drain", host, "--dry-run")
    assert "it restarts from its own checkpoints" in done.stdout
    assert "can go on only on" not in done.stderr
    cluster.gpurota("drain", host)
    cluster.resume(job)
    cluster.wait_for(job, lambda view: view["state"] == "running" and view["host"] != host)
