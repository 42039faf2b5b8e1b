"""The commands about jobs, on a running cluster."""

import json
import os
import signal
import time

import pytest
from harness.support import USER, wait_until

# Says "started", waits for the file `go`, says "released", and exits 3.
GATED = ["sh", "-c", "echo started; until [ -e go ]; do sleep 0.05; done; echo released; exit 3"]


def test_run_and_wait_exit_as_the_job_did(cluster):
    result = cluster.gpurota("run", "--", "sh", "-c", "echo out; echo err >&2; exit 7", expect=7)
    assert result.stdout == "out\nerr\n"
    assert cluster.wait(1, expect=7)["state"] == "failed"
    cluster.gpurota("run", "--", "sh", "-c", "kill -USR1 $$", expect=128 + signal.SIGUSR1)
    cluster.gpurota("run", "-t", "0.2s", "--", "sleep", 600, expect=124)
    job = cluster.submit("sleep", 600)
    cluster.cancel(job)
    assert cluster.wait(job, expect=130)["state"] == "cancelled"


def test_a_job_has_its_submitters_words_directory_environment_and_umask(cluster):
    directory = cluster.work / "a b%x"
    directory.mkdir()
    words = ["", "[a,b]", "--json", "--", "a b", os.fsdecode(b"\xff")]
    script = 'printf "%s|" "$PWD" "$MINE" "$GPUROTA_JOB_ID" "$(umask)" "$@"'
    result = cluster.gpurota(
        "run", "sh", "-c", script, "sh", *words, cwd=directory, env={"MINE": "x=y"}, umask=0o27
    )
    assert result.stdout.split("|")[:-1] == [str(directory), "x=y", "1", "0027", *words]
    assert (directory / "gpurota-1.out").exists()


def test_submit_prints_its_result_apart_from_its_hints(cluster):
    free = cluster.gpurota("submit", "--parsable", "--", "true")
    assert free.stdout == "1\n" and "unallocated" in free.stderr
    charged = cluster.gpurota("submit", "--min-runtime", "1s", "--", "true")
    assert charged.stdout == "submitted job 2\n" and "unallocated" not in charged.stderr


def test_a_log_is_appended_to_and_run_shows_only_its_own_part(cluster):
    (cluster.work / "train-1.log").write_text("earlier\n")
    assert cluster.gpurota("run", "-J", "train", "-o", "%x-%j.log", "echo", "later").stdout == "later\n"
    assert cluster.gpurota("logs", 1).stdout == cluster.json("logs", 1)["text"] == "earlier\nlater\n"
    (cluster.work / "train-1.log").unlink()
    assert "train-1.log" in cluster.gpurota("logs", 1, expect=2).stderr
    assert cluster.gpurota("run", "-o", "/dev/null", "echo", "unseen").stdout == ""


def test_logs_follows_a_job_from_before_its_start_to_its_end(cluster):
    holder = cluster.submit("--min-runtime", "1h", "sleep", 600)
    job = cluster.submit(*GATED)
    early = cluster.gpurota("logs", job)
    assert early.stdout == "" and "pending" in early.stderr
    follower = cluster.start_gpurota("logs", "-f", job)
    cluster.cancel(holder)
    assert follower.stdout.readline() == "started\n"
    (cluster.work / "go").touch()
    assert cluster.finish(follower).stdout == "released\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_cancels_its_job(cluster, number):
    run = cluster.start_gpurota("run", *GATED)
    assert run.stdout.readline() == "started\n"
    run.send_signal(number)
    cluster.finish(run, expect=130)
    assert cluster.state(1) == "cancelled"


def test_a_run_whose_reader_has_gone_cancels_its_job(cluster):
    cluster.execute("sh", "-c", "gpurota run sh -c 'while echo y; do sleep 0.01; done' | head -n 1")
    assert cluster.state(1) == "cancelled"


def test_attached_commands_ride_through_a_restart_of_each_daemon(cluster):
    run = cluster.start_gpurota("run", *GATED)
    assert run.stdout.readline() == "started\n"
    follower = cluster.start_gpurota("logs", "-f", 1)
    assert follower.stdout.readline() == "started\n"
    cluster.restart("leader")
    cluster.restart("host0")
    (cluster.work / "go").touch()
    assert cluster.finish(run, expect=3).stdout == cluster.finish(follower).stdout == "released\n"


def test_suspend_and_resume_show_in_the_queue_and_the_stints(cluster):
    job = cluster.burn("-J", "steady", "--min-runtime", "1h", steps=100_000)
    cluster.wait_for_progress(job)
    assert "is parked" in cluster.gpurota("suspend", job).stdout
    (row,) = cluster.gpurota("queue").stdout.splitlines()[1:]
    assert row.split()[:2] == [job, "steady"] and "parked" in row.split()
    cluster.resume(job)
    view = cluster.wait_for(job, "running")

    assert (view["id"], view["account"], view["host"], view["exit_code"]) == (job, "default", "host0", None)
    first, second = view["stints"]
    assert (first["host"], first["gpus"], first["ended_by"]) == ("host0", cluster.gpus(), "park")
    assert view["submitted"] <= first["began"] < first["stopped"] < second["began"] <= time.time()
    assert (second["stopped"], second["ended_by"]) == (None, None)
    assert first["reason"] in cluster.gpurota("show", job).stdout
    assert [gpu["job"] for gpu in cluster.host()["gpus"]] == [job]


def test_another_user_can_submit_and_follow_a_job_but_not_end_roots(cluster):
    assert cluster.gpurota("run", "id", "-u", user=USER).stdout == f"{USER}\n"
    assert json.loads(cluster.gpurota("show", 1, "--json", user=USER).stdout)["user"] == str(USER)
    job = cluster.submit("sleep", 600)
    cluster.cancel(job, user=USER, expect=2)
    wait_until(lambda: cluster.state(job) == "running", "root's job to run")
