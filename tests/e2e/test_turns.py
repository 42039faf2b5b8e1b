"""Jobs take turns on a GPU, and a window is a promise."""

import socket

import pytest
from harness import wire
from harness.judge import PROTECTED, assert_intact, endings, running_burn
from harness.support import PATIENCE, ordinary_user

WINDOW = 2


@pytest.mark.parametrize("privileged", [True, False])
def test_two_jobs_that_do_not_fit_together_alternate_and_lose_nothing(make_cluster, privileged):
    # Little memory, since a switch that takes over a second earns a job stints far longer than its window.
    cluster = make_cluster(gpu_memory="40M", user=None if privileged else ordinary_user())
    jobs = {
        seed: cluster.burn("--min-runtime", f"{WINDOW}s", steps=160, step_ms=50, memory="28M", seed=seed)
        for seed in (1, 2)
    }
    for seed, job in jobs.items():
        assert_intact(cluster, job, steps=160, memory="28M", seed=seed)

    record = cluster.record()
    turns = record.turns(cluster.gpus()[0])
    assert not record.overlaps()
    assert len(turns) >= 5
    for job in jobs.values():
        stints = cluster.show(job)["stints"]
        assert endings({"stints": stints}) == ["park"] * (len(stints) - 1) + ["exit"]
        # The driver saw each lock no sooner than a window after the job could run.
        locks = record.select("checkpoint", job=job, call="lock")
        unlocks = record.select("checkpoint", job=job, call="unlock")
        starts = [stints[0]["began"]] + [unlock.time for unlock in unlocks]
        # Each park has one lock, except as the job ends. Once it has left the driver there is nothing to
        # lock, and its exit can overtake a park that has begun.
        last_work = record.work(job=job)[-1]
        fewest = len(stints) - 1 - (last_work.start < stints[-1]["began"])
        most = len(stints) - 1 + (last_work.start < locks[-1].time and stints[-1]["began"] < locks[-1].time)
        assert fewest <= len(locks) <= most
        assert len(locks) >= 2
        assert all(lock.time - start >= WINDOW for start, lock in zip(starts, locks, strict=False))
        for work in record.work(job=job):
            assert any(s["began"] <= work.start and work.end <= s["stopped"] + 0.02 for s in stints)


def test_an_unallocated_job_gives_way_at_once_and_then_goes_on(cluster):
    free = running_burn(cluster, steps=600, seed=1)
    paid = cluster.burn(*PROTECTED, steps=20, seed=2)
    assert_intact(cluster, paid, steps=20, seed=2)
    assert_intact(cluster, free, steps=600, seed=1)
    assert [turn.job for turn in cluster.record().turns(cluster.gpus()[0])] == [free, paid, free]
    first = cluster.show(free)["stints"][0]
    assert first["ended_by"] == "park"
    assert f"job {paid}" in first["reason"]


def test_a_protected_job_keeps_its_gpu_from_another_job(cluster):
    first = running_burn(cluster, *PROTECTED, steps=200, seed=1)
    second = cluster.burn("--class", "debug", steps=10, seed=2)
    assert_intact(cluster, second, steps=10, seed=2)
    assert endings(cluster.wait(first)) == ["exit"]
    assert [turn.job for turn in cluster.record().turns(cluster.gpus()[0])] == [first, second]


class FalseLeader:
    """Takes the place of the cluster's own leader, which must be dead."""

    def __init__(self, cluster, messages, epoch_change=0):
        self.messages = messages
        self.host = messages.HostRecord.FromString((cluster.dir / "host0/host").read_bytes())
        self.epoch = self.host.epoch + epoch_change
        path = cluster.dir / "leader/leader.sock"
        path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.settimeout(PATIENCE)
            listener.bind(str(path))
            listener.listen()
            self.agent, _ = listener.accept()
        self.agent.settimeout(PATIENCE)
        wire.receive(self.agent, messages.AgentMessage)
        self.send(welcome=messages.Welcome(cluster=self.host.cluster))

    def send(self, **kind):
        wire.send(self.agent, self.messages.LeaderMessage(epoch=self.epoch, **kind))

    def order(self, assignment):
        """Returns the report that settles it."""
        self.send(assignment=assignment)
        while True:
            report = wire.receive(self.agent, self.messages.AgentMessage).report
            if (report.job, report.settled_revision) == (assignment.job, assignment.revision):
                return report


def next_assignment(cluster, messages, job, goal):
    record = messages.JobRecord.FromString((cluster.dir / f"host0/jobs/{job}/record").read_bytes())
    record.assignment.revision += 1
    record.assignment.goal = goal
    return record.assignment


def test_the_agent_keeps_a_window_whatever_the_leader_asks(cluster, messages):
    job = running_burn(cluster, *PROTECTED, steps=100000)
    cluster.kill("leader")
    leader = FalseLeader(cluster, messages)
    with leader.agent:
        report = leader.order(next_assignment(cluster, messages, job, messages.GOAL_YIELD))
        assert b"protected for another" in report.refusal.message
        assert report.state == messages.STATE_RUNNING
        assert report.refusal.retry_after_s > 3000

        rival = next_assignment(cluster, messages, job, messages.GOAL_RUN)
        rival.job = 999
        assert f"job {job} still holds".encode() in leader.order(rival).refusal.message
    assert not cluster.record().select("checkpoint")
    assert {work.job for work in cluster.record().work()} == {job}


def test_the_agent_hangs_up_on_a_leader_from_an_earlier_epoch(cluster, messages):
    job = running_burn(cluster, steps=100000)
    cluster.restart("leader")
    cluster.kill("leader")
    leader = FalseLeader(cluster, messages, epoch_change=-1)
    with leader.agent, pytest.raises((EOFError, ConnectionError)):
        leader.order(next_assignment(cluster, messages, job, messages.GOAL_CANCEL))
    cluster.up()
    cluster.wait_for_progress(job)


def test_a_paused_job_does_no_work_and_keeps_its_stint(cluster):
    job = running_burn(cluster, *PROTECTED, steps=400)
    cluster.suspend(job, "paused")
    assert cluster.state(job) == "paused"
    done = len(cluster.record().work(job=job))
    # Several steps would fit into the time that these take.
    cluster.restart("host0")
    assert cluster.state(job) == "paused"
    assert len(cluster.record().work(job=job)) == done
    cluster.resume(job)
    assert_intact(cluster, job, steps=400)
    assert endings(cluster.show(job)) == ["exit"]
    assert not cluster.record().select("checkpoint")


def test_a_paused_job_is_parked_for_another_and_stays_suspended(cluster):
    job = running_burn(cluster, steps=400, memory="180M")
    cluster.suspend(job, "paused")
    assert_intact(cluster, cluster.burn(*PROTECTED, steps=5, memory="180M"), steps=5, memory="180M")
    assert cluster.state(job) == "parked"
    cluster.resume(job)
    assert_intact(cluster, job, steps=400, memory="180M")


SAVES_ON_SIGNAL = """
echo "start $GPUROTA_RESTART_COUNT"
[ "$GPUROTA_RESTART_COUNT" = 1 ] && exit 0
sh -c 'trap "sleep 0.5; echo saved; exit 7" USR1; echo ready; while :; do sleep 0.05; done' &
wait
"""


def test_a_requeued_job_is_warned_down_to_its_workers_and_starts_again(cluster):
    job = cluster.submit("--on-preempt", "requeue", "--signal", "USR1", "--", "sh", "-c", SAVES_ON_SIGNAL)
    cluster.wait_for_log(job, "ready")
    cluster.wait(cluster.submit(*PROTECTED, "--", "true"))
    assert endings(cluster.wait(job)) == ["requeue", "exit"]
    lines = [line for line in cluster.log(job).splitlines() if "signal" not in line]
    assert lines == ["start 0", "ready", "saved", "start 1"]


def test_a_job_can_ask_to_be_cancelled_instead(cluster):
    job = running_burn(cluster, "--on-preempt", "cancel", steps=100000)
    cluster.wait(cluster.submit(*PROTECTED, "--", "true"))
    assert endings(cluster.wait(job, expect=130)) == ["cancel"]


def test_the_time_limit_counts_running_time_over_all_stints(cluster):
    job = running_burn(cluster, "-t", "4s", steps=100000)
    cluster.suspend(job)
    cluster.wait(cluster.submit("--", "sleep", 4.5))
    assert cluster.state(job) == "parked"
    cluster.resume(job)
    view = cluster.wait(job, expect=124)
    assert view["state"] == "timeout"
    assert endings(view) == ["park", "timeout"]
    assert sum(stint["stopped"] - stint["began"] for stint in view["stints"]) >= 4
    assert view["stints"][1]["stopped"] - view["stints"][1]["began"] > 0.5
