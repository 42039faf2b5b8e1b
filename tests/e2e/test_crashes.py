"""Jobs outlive every daemon."""

import os
import signal
from pathlib import Path

import pytest
from harness.images import kill_agent_in_step
from harness.judge import PROTECTED, assert_intact, endings, helpers, kill_helpers, running_burn, slow_burn
from harness.programs import steps_in
from harness.support import read_proc, require_root, wait_until


def wait_for_steps_in_log(cluster, job, more):
    """Asks no daemon."""
    log = cluster.work / f"gpurota-{job}.out"
    goal = len(steps_in(log.read_text())) + more
    wait_until(lambda: len(steps_in(log.read_text())) >= goal, "more steps")


@pytest.mark.parametrize("daemons", [["host0"], ["leader"], ["host0", "leader"]])
def test_the_holder_runs_on_and_waiters_wait(cluster, daemons):
    parked = running_burn(cluster, steps=300, seed=1)
    holder = slow_burn(cluster, *PROTECTED, steps=300, seed=2)
    pending = cluster.burn(*PROTECTED, steps=10, seed=3)
    for daemon in daemons:
        cluster.kill(daemon)
    wait_for_steps_in_log(cluster, holder, 10)
    cluster.up()
    assert_intact(cluster, holder, steps=300, seed=2)
    assert_intact(cluster, pending, steps=10, seed=3)
    assert_intact(cluster, parked, steps=300, seed=1)
    assert endings(cluster.show(holder)) == ["exit"]
    assert not cluster.record().overlaps()


@pytest.mark.parametrize("ending, code", [("exit 7", 7), ("kill -USR1 $$", 128 + signal.SIGUSR1)])
def test_an_exit_code_survives_the_death_of_everything_else(cluster, ending, code):
    job = cluster.submit("--", "sh", "-c", f"echo ready; while [ ! -e go ]; do sleep 0.05; done; {ending}")
    cluster.wait_for_log(job, "ready")
    cluster.kill("host0")
    cluster.kill("leader")
    kill_helpers(cluster, "gpurota-supervisor")
    (cluster.work / "go").touch()
    wait_until(lambda: not cluster.job_processes(job), "the job's end")
    cluster.up()
    view = cluster.wait(job, expect=code)
    assert (view["state"], view["exit_code"], endings(view)) == ("failed", code, ["exit"])


def test_a_job_whose_supervisor_and_helper_were_killed_can_still_be_stored(cluster):
    cluster.require("store")
    job = slow_burn(cluster, steps=200)
    kill_helpers(cluster, "gpurota-supervisor")
    kill_helpers(cluster, "gpurota-driver-helper")
    cluster.suspend(job, "stored")
    cluster.resume(job)
    assert_intact(cluster, job, steps=200)


@pytest.mark.parametrize("step", ["PARK", "DUMP", "REAP", "RESTORE", "UNPARK"])
def test_the_agent_can_be_killed_in_the_middle_of_any_step(cluster, messages, step):
    cluster.require("store")
    job = slow_burn(cluster, steps=200, memory="128M", more=["--fork-children", 1])
    if step in ("RESTORE", "UNPARK"):
        cluster.suspend(job, "stored")
        cluster.finish(kill_agent_in_step(cluster, messages, job, step, "resume", job))
    else:
        cluster.finish(kill_agent_in_step(cluster, messages, job, step, "suspend", job, "--to", "stored"))
        assert not cluster.job_processes(job)
        cluster.resume(job)
    assert_intact(cluster, job, steps=200, memory="128M")
    assert endings(cluster.show(job)) == ["store", "exit"]


def test_turns_go_on_through_repeated_deaths_of_both_daemons(make_cluster):
    cluster = make_cluster(gpu_memory="100M")
    jobs = [cluster.burn("--min-runtime", "500ms", steps=400, memory="70M", seed=seed) for seed in (1, 2)]
    for daemon in ["host0", "leader", "host0"] * 3:
        done = sum(len(cluster.steps(job)) for job in jobs)
        wait_until(
            lambda done=done: sum(len(cluster.steps(job)) for job in jobs) >= min(done + 37, 800), "work"
        )
        cluster.restart(daemon)
    for seed, job in enumerate(jobs, 1):
        assert_intact(cluster, job, steps=400, memory="70M", seed=seed)
    assert not cluster.record().overlaps()


def test_a_job_whose_init_is_killed_starts_again_and_says_why(cluster):
    job = cluster.submit("--", "sh", "-c", 'echo ready; [ "$GPUROTA_RESTART_COUNT" = 1 ] || sleep 3600')
    cluster.wait_for_log(job, "ready")
    (init,) = (
        pid for pid in helpers(cluster, "/init") if f"GPUROTA_JOB_ID={job}" in read_proc(pid, "environ")
    )
    os.kill(init, signal.SIGKILL)
    view = cluster.wait(job)
    assert endings(view) == ["fault", "exit"]
    assert "killed" in view["stints"][0]["reason"]


def test_a_job_that_the_hosts_shutdown_ends_is_not_taken_to_have_finished(cluster):
    cluster.require("namespaces")
    script = (
        'trap "exit 0" TERM; echo ready; [ "$GPUROTA_RESTART_COUNT" = 1 ] || while :; do sleep 0.05; done'
    )
    job = cluster.submit("--", "sh", "-c", script)
    cluster.wait_for_log(job, "ready")
    (init,) = helpers(cluster, "/init")
    os.kill(init, signal.SIGTERM)
    assert endings(cluster.wait(job)) == ["fault", "exit"]


def test_an_exit_code_is_kept_when_the_disk_is_full(make_cluster):
    require_root()
    cluster = make_cluster(start=False)
    script = 'mkdir -p "$0/host0/jobs" && mount -t tmpfs -o size=1m none "$0/host0/jobs" && exec "$@"'
    cluster.start()
    cluster.kill("host0")
    up = [cluster.programs.gpurota, "up", "--dir", cluster.dir, "--detach"]
    cluster.execute("unshare", "--mount", "sh", "-c", script, cluster.dir, *up)
    job = cluster.submit("--", "sh", "-c", "echo ready; while [ ! -e go ]; do sleep 0.05; done; exit 7")
    cluster.wait_for_log(job, "ready")
    filler = Path(f"/proc/{cluster.pid('host0')}/root{cluster.dir}/host0/jobs/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2 << 20))
    (cluster.work / "go").touch()
    wait_until(lambda: not cluster.job_processes(job), "the job's end")
    filler.unlink()
    assert endings(cluster.wait(job, expect=7)) == ["exit"]


def test_a_stored_job_survives_a_restart_of_its_host_and_a_running_one_starts_again(make_cluster, messages):
    cluster = make_cluster()
    cluster.require("store")
    stored = slow_burn(cluster, steps=200)
    cluster.suspend(stored, "stored")
    running = cluster.submit("--", "sh", "-c", 'echo ready; [ "$GPUROTA_RESTART_COUNT" = 1 ] || sleep 3600')
    cluster.wait_for_log(running, "ready")

    # All that the agent can see of a restart: no processes, and records from another boot.
    cluster.kill("host0")
    kill_helpers(cluster, "/init")
    wait_until(lambda: not helpers(cluster, "gpurota-supervisor"), "the supervisor's end")
    for name, kind in (("record", messages.JobRecord), ("life", messages.Life)):
        for path in cluster.dir.glob(f"host0/jobs/*/{name}"):
            message = kind.FromString(path.read_bytes())
            message.boot_id = "an earlier boot"
            path.write_bytes(message.SerializeToString())
    cluster.up()

    view = cluster.wait(running)
    assert endings(view) == ["fault", "exit"]
    assert "host was restarted" in view["stints"][0]["reason"]
    cluster.resume(stored)
    assert_intact(cluster, stored, steps=200)
