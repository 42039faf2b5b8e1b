"""Hosts that nftables cuts off, with leases and without. The simulated driver judges who ran when."""

import signal
import time
from pathlib import Path

import pytest
from harness.images import wait_until_shared
from harness.judge import assert_intact, kill_helpers, running_burn
from harness.support import read_proc, wait_until

LEASE = {"lease": "4s", "host_timeout": "3s"}
HOSTS = ("host0", "host1", "host2")


def is_frozen(federation, job):
    def events(pid):
        path = read_proc(pid, "cgroup")[0].split("0::")[1].strip()
        return next(
            (cgroup.parent / path.split("/", 1)[1] / "cgroup.events").read_text()
            for cgroup in federation.cgroups()
            if cgroup.name in Path(path).parts
        )

    pids = federation.job_processes(job)
    assert pids, f"job {job} has ended"
    return all("frozen 1" in events(pid) for pid in pids)


def await_freeze(federation, job):
    wait_until(lambda: is_frozen(federation, job), "the job's freeze")


def spans(federation, job):
    """(first, last, host) of the job's work on each host that has seen any, by time."""
    work = {host: federation.record(host).work(job=job) for host in HOSTS}
    return sorted((w[0].start, max(entry.end for entry in w), host) for host, w in work.items() if w)


def shared_burn(federation, steps):
    """A burn that has gone on past an image in the shared tier, and its host."""
    federation.require("store", "move")
    job = running_burn(federation, steps=steps, step_ms=20)
    federation.wait_for_progress(job, 10)
    federation.gpurota("checkpoint", job)
    wait_until_shared(federation, job)
    federation.wait_for_progress(job, 2)
    return job, federation.show(job)["host"]


def assert_went_on_from_its_image(federation, job, steps, lost):
    assert federation.digest(job) == federation.programs.reference_digest(steps=steps)
    printed = federation.steps(job)
    assert set(printed) == set(range(1, steps + 1))
    assert printed.count(5) == 1, "it started again"
    assert len(printed) > steps, "it did nothing again, so it did not come from the image"
    (_, stopped, first), (resumed, _, second) = spans(federation, job)
    assert first == lost != second
    return stopped, resumed


@pytest.mark.parametrize("agent_lives", [True, False], ids=["agent-lives", "agent-dead"])
def test_a_job_on_a_cut_off_host_never_runs_twice(make_federation, agent_lives):
    federation = make_federation(leader=LEASE, agent={"leader_timeout": "3s"})
    steps = 500
    job, lost = shared_burn(federation, steps)
    old_processes = federation.job_processes(job).keys()
    federation.partition(lost)
    if not agent_lives:
        federation.kill(lost)
    federation.wait_for_hosts(lost, state="fenced")
    federation.wait_for(job, lambda view: view["state"] == "running" and view["host"] != lost)

    federation.heal(lost)
    federation.up()
    wait_until(lambda: not old_processes & federation.job_processes(job).keys(), "the end of the old copy")
    stopped, resumed = assert_went_on_from_its_image(federation, job, steps, lost)
    assert stopped < resumed
    federation.gpurota("uncordon", lost)
    federation.gpurota("run", "-w", lost, "--", "true")


def test_without_leases_only_an_operator_moves_the_jobs_of_a_silent_host(make_federation):
    federation = make_federation(leader={"host_timeout": "3s"})
    steps = 300
    job, lost = shared_burn(federation, steps)
    federation.partition(lost)
    # The operator cuts its power.
    federation.kill(lost)
    for pid in federation.job_processes(job):
        federation.execute("kill", "-KILL", pid, expect=None)
    federation.wait_for(job, "unknown")
    assert len(spans(federation, job)) == 1
    federation.gpurota("fence", lost)
    stopped, resumed = assert_went_on_from_its_image(federation, job, steps, lost)
    assert stopped < resumed


@pytest.mark.parametrize("supervised", [True, False], ids=["supervisor", "agent-alone"])
def test_nothing_is_lost_when_the_leader_was_merely_away(make_federation, supervised):
    federation = make_federation(hosts=1, leader=LEASE)
    federation.require("cgroups")
    # It must still be running when the lease runs out.
    job = running_burn(federation, steps=600, step_ms=20)
    log = Path(federation.show(job)["output"])
    if not supervised:
        kill_helpers(federation, "gpurota-supervisor")
    federation.kill("leader", signal.SIGKILL if supervised else signal.SIGSTOP)
    await_freeze(federation, job)
    printed = log.read_text()
    time.sleep(0.5)
    assert log.read_text() == printed
    if supervised:
        federation.up()
    else:
        federation.kill("leader", signal.SIGCONT)
    assert_intact(federation, job, 600)
    assert len(federation.show(job)["stints"]) == 1


def test_a_new_lease_does_not_thaw_a_parked_job(make_federation):
    federation = make_federation(hosts=1, leader=LEASE)
    federation.require("park")
    job = running_burn(federation, steps=300, step_ms=20)
    federation.suspend(job)
    federation.kill("leader")
    wait_until(lambda: "the lease has run out" in federation.daemon_log("host0"), "the lapse")
    federation.up()
    wait_until(lambda: "there is a lease again" in federation.daemon_log("host0"), "the next lease")
    assert is_frozen(federation, job)
    federation.resume(job)
    assert_intact(federation, job, 300)


def test_a_park_that_a_lapse_interrupts_goes_on_with_the_next_lease(make_federation):
    federation = make_federation(hosts=1, leader=LEASE)
    federation.require("park")
    job = running_burn(federation, steps=300, step_ms=20)
    federation.inject("fault", "checkpoint", "hang")
    suspending = federation.start_gpurota("suspend", job)
    wait_until(lambda: federation.record().select("fault"), "the checkpoint call")
    federation.kill("leader")
    await_freeze(federation, job)
    federation.inject("clear")
    federation.up()
    federation.finish(suspending)
    assert federation.state(job) == "parked"
    federation.resume(job)
    assert_intact(federation, job, 300)
