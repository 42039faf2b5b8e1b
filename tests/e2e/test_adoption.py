"""A process with nothing but LD_PRELOAD becomes a job at its first use of a GPU."""

import signal

import pytest
from harness.judge import PROTECTED, SLOW_STEP_MS, assert_intact, endings, occupy, running_burn
from harness.programs import digest_in, steps_in
from harness.support import USER, wait_until


class Stranger:
    """A burn that is started by hand."""

    def __init__(self, cluster, *wrapper, user=None, settings=None, **burn):
        self.cluster = cluster
        self.log = cluster.work / f"stranger-{len(list(cluster.work.glob('stranger-*')))}"
        environment = {
            "LD_PRELOAD": cluster.programs.prefix / "lib/libgpurota.so",
            "LD_LIBRARY_PATH": cluster.programs.prefix / "lib/simgpu",
            "GPUROTA_SIMGPU_DIR": cluster.dir / "host0/dev",
            **(settings or {}),
        }
        with self.log.open("w") as log:
            command = [*wrapper, *cluster.programs.burn_command(**burn)]
            self.process = cluster.spawn(*command, env=environment, stdout=log, stderr=log, user=user)

    def output(self):
        return self.log.read_text()

    def job(self):
        def find():
            # A short one can end before it is first seen in the queue.
            jobs = self.cluster.queue() + self.cluster.json("history")["items"]
            return [job["id"] for job in jobs if job["adopted_pid"] == self.process.pid]

        return wait_until(find, lambda: f"its adoption: {self.output()}")[0]

    def wait_for_progress(self):
        done = len(steps_in(self.output()))
        wait_until(lambda: len(steps_in(self.output())) > done, lambda: f"a step: {self.output()}")

    def assert_intact(self, steps, **burn):
        self.cluster.finish(self.process)
        assert digest_in(self.output()) == self.cluster.programs.reference_digest(steps=steps, **burn)
        assert steps_in(self.output()) == list(range(1, steps + 1))


def test_it_queues_as_a_job_of_its_user_and_is_charged(cluster):
    occupant = occupy(cluster)
    stranger = Stranger(cluster, user=USER, steps=100)
    job = stranger.job()
    wait_until(lambda: f"job {job}, and waits for a GPU" in stranger.output(), "a word to its user")
    assert (cluster.state(job), cluster.show(job)["uid"]) == ("pending", USER)
    assert not cluster.record().work()

    cluster.cancel(occupant)
    stranger.assert_intact(steps=100)
    view = cluster.wait(job)
    assert (view["state"], view["exit_code"], endings(view)) == ("completed", None, ["exit"])
    assert {work.job for work in cluster.record().work()} == {job}
    (ended,) = (entry for entry in cluster.json("history")["items"] if entry["id"] == job)
    assert ended["charged_gpu_seconds"] >= 1


def test_it_is_parked_for_another_job_and_goes_on(make_cluster):
    cluster = make_cluster(gpu_memory="100M")
    unprotected = {"GPUROTA_MIN_RUNTIME": "0"}
    stranger = Stranger(cluster, settings=unprotected, steps=250, step_ms=SLOW_STEP_MS, memory="70M")
    job = stranger.job()
    stranger.wait_for_progress()
    assert_intact(cluster, cluster.burn(*PROTECTED, steps=10, memory="70M"), steps=10, memory="70M")
    stranger.assert_intact(steps=250, memory="70M")
    assert endings(cluster.wait(job)) == ["park", "exit"]
    assert not cluster.record().overlaps()


def test_it_is_sliced_beside_a_submitted_job(cluster):
    tenant = running_burn(cluster, *PROTECTED, "--share-gpu", "--gpu-memory", "64M", steps=100000)
    # Its work must outlast a stall of the tenant, during which it would have one unbroken turn.
    stranger = Stranger(cluster, settings={"GPUROTA_GPU_MEMORY": "64M"}, steps=100, step_ms=30)
    job = stranger.job()
    stranger.assert_intact(steps=100)
    turns = [turn.job for turn in cluster.record().turns(cluster.gpus()[0])]
    assert turns.count(job) >= 3
    assert not cluster.record().overlaps()
    assert endings(cluster.show(tenant)) == [None]


def test_it_gets_the_gpu_that_it_names(make_cluster):
    cluster = make_cluster(gpus=3)
    Stranger(cluster, settings={"CUDA_VISIBLE_DEVICES": "2"}, steps=5).assert_intact(steps=5)
    assert {(work.gpu, work.job) for work in cluster.record().work()} == {(cluster.gpus()[2], "1")}


def test_it_keeps_its_place_through_restarts_of_both_daemons(cluster):
    occupant = occupy(cluster)
    stranger = Stranger(cluster, steps=400, step_ms=SLOW_STEP_MS)
    job = stranger.job()
    cluster.restart("host0", "leader")
    cluster.cancel(occupant)
    stranger.wait_for_progress()
    cluster.restart("host0")
    cluster.suspend(job)
    cluster.resume(job)
    stranger.assert_intact(steps=400)
    cluster.wait(job)
    assert len(cluster.json("history")["items"]) == 2


def test_it_leaves_the_queue_if_it_dies_and_gets_no_gpu_if_it_is_cancelled(cluster):
    occupy(cluster)
    killed, cancelled = Stranger(cluster, steps=5), Stranger(cluster, steps=5)
    jobs = killed.job(), cancelled.job()
    killed.process.kill()
    cluster.wait(jobs[0], expect=130)
    cluster.cancel(jobs[1])
    cluster.finish(cancelled.process, expect=1)
    assert f"job {jobs[1]} ended before it had a GPU" in cancelled.output()
    assert not cluster.record().work()


def test_cancelling_it_ends_it_but_storing_is_refused(cluster):
    stranger = Stranger(cluster, steps=100000)
    job = stranger.job()
    stranger.wait_for_progress()
    assert "not started by gpurota" in cluster.suspend(job, "stored", expect=2).stderr
    cluster.cancel(job)
    cluster.finish(stranger.process, expect=-signal.SIGTERM)


@pytest.mark.parametrize(
    "settings, complaint",
    [({"GPUROTA_ACCOUNT": "nowhere"}, "nowhere"), ({"GPUROTA_MIN_RUNTIME": "soon"}, "GPUROTA_MIN_RUNTIME")],
)
def test_a_wrong_setting_is_explained_and_gets_no_gpu(cluster, settings, complaint):
    stranger = Stranger(cluster, settings=settings, steps=5)
    cluster.finish(stranger.process, expect=1)
    assert complaint in stranger.output()
    assert not cluster.queue()


@pytest.mark.parametrize("absence", ["no agent", "--no-adopt", "--mode=observe"])
def test_it_is_left_alone_where_nobody_adopts(make_cluster, absence):
    cluster = make_cluster(agent=[absence] if absence.startswith("-") else [])
    if absence == "no agent":
        cluster.kill("host0")
    stranger = Stranger(cluster, steps=5)
    stranger.assert_intact(steps=5)
    assert "gpurota:" not in stranger.output()
    assert {work.job for work in cluster.record().work()} == {""}


def test_a_program_that_uses_no_cuda_is_never_a_job(cluster):
    preload = {"LD_PRELOAD": cluster.programs.prefix / "lib/libgpurota.so"}
    assert cluster.execute("sh", "-c", "echo plain", env=preload).stdout == "plain\n"
    assert not cluster.queue()
    assert not cluster.json("history")["items"]
