"""The leader's absence, and its backups."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
from harness.judge import PROTECTED, assert_intact, endings, occupy, running_burn
from harness.support import USER, require_root, wait_until

SEAT = ("--share-gpu", "--gpu-memory", "64M", *PROTECTED)


def maintain(cluster, *flags, **options):
    return cluster.execute("gpurota-leader", "--state-dir", cluster.dir / "leader", *flags, **options)


def test_hosts_keep_slicing_with_no_leader_and_are_charged_once(cluster):
    gpu = cluster.gpus()[0]
    gate = cluster.root / "gate"
    burn = " ".join(map(str, cluster.programs.burn_command(steps=200)))
    script = f"until [ -e {gate} ]; do sleep 0.02; done; exec {burn}"
    jobs = [cluster.submit(*SEAT, "--", "sh", "-c", script) for _ in range(2)]
    for job in jobs:
        cluster.wait_for(job, "running")
    cluster.kill("leader")
    gate.touch()
    wait_until(lambda: not any(map(cluster.job_processes, jobs)), "the end of both jobs")
    assert len(cluster.record().turns(gpu)) >= 6
    assert not cluster.record().overlaps()

    cluster.up()
    for job in jobs:
        assert_intact(cluster, job, steps=200)
    cluster.restart("leader", "host0")
    held = {job: cluster.show(job)["stints"][0]["held_s"] for job in jobs}
    charged = {entry["id"]: entry["charged_gpu_seconds"] for entry in cluster.json("history")["items"]}
    assert charged == pytest.approx({job: held[job] / 2 for job in jobs}, abs=0.01)
    for job in jobs:
        assert held[job] >= sum(work.end - work.start for work in cluster.record().work(job=job))
    with closing(sqlite3.connect(cluster.dir / "leader/ledger.sqlite")) as ledger:
        rows = ledger.execute("SELECT job, gpus * (to_at - from_at) FROM usage ORDER BY job").fetchall()
    assert rows == [(int(job), pytest.approx(charged[job], abs=0.01)) for job in jobs]


def test_jobs_run_on_through_the_loss_of_the_ledger(make_cluster):
    cluster = make_cluster(gpus=2)
    backup = cluster.root / "backup"
    known = occupy(cluster)
    maintain(cluster, "--backup", backup)
    cluster.restart("leader")
    newer = running_burn(cluster, *PROTECTED, steps=100000, step_ms=50)
    cluster.suspend(newer)
    cluster.kill("leader")
    (cluster.dir / "leader/ledger.sqlite").write_text("ruined" * 1000)

    assert "add --replace" in maintain(cluster, "--restore", backup, expect=2).stderr
    maintain(cluster, "--restore", backup, "--replace")
    assert [path.read_text()[:6] for path in cluster.dir.glob("leader/replaced-*.sqlite")] == ["ruined"]
    cluster.up()
    assert [cluster.state(known), cluster.state(newer)] == ["running", "parked"]
    cluster.resume(newer)
    # It can print before its agent has recorded the new stint.
    cluster.wait_for(newer, "running")
    cluster.wait_for_progress(newer, 2)
    steps = cluster.steps(newer)
    assert steps == list(range(1, len(steps) + 1))
    assert endings(cluster.show(newer)) == ["park", None]


def test_a_mistaken_backup_or_restore_changes_nothing(cluster):
    job = occupy(cluster)
    backup, other = cluster.root / "backup", cluster.root / "other"
    other.write_text("a thesis")
    assert "already exists" in maintain(cluster, "--backup", other, expect=2).stderr
    assert other.read_text() == "a thesis"
    maintain(cluster, "--backup", backup)
    assert backup.stat().st_mode & 0o077 == 0
    assert "stop it first" in maintain(cluster, "--restore", backup, "--replace", expect=2).stderr
    cluster.kill("leader", signal.SIGTERM)
    other.write_bytes(backup.read_bytes()[:20000])
    for bad in (other, cluster.root / "missing"):
        assert str(bad) in maintain(cluster, "--restore", bad, "--replace", expect=2).stderr
    cluster.up()
    assert cluster.state(job) == "running"
    assert cluster.submit("--", "true") == "2"


def test_what_root_restores_belongs_to_the_leaders_user(cluster):
    require_root()
    backup, state = cluster.root / "backup", cluster.root / "state"
    maintain(cluster, "--backup", backup)
    state.mkdir()
    os.chown(state, USER, USER)
    cluster.execute("gpurota-leader", "--state-dir", state, "--restore", backup)
    assert {path.name: path.stat().st_uid for path in state.iterdir()} == {
        "ledger.sqlite": USER,
        "lock": USER,
    }


def test_a_password_among_the_settings_is_refused_and_not_repeated(workspace):
    flags = ["--postgres", "host=/nowhere password=hunter2", "--check-config"]
    complaint = workspace.execute("gpurota-leader", *flags, expect=2).stderr
    assert "postgres_password_file" in complaint
    assert "hunter2" not in complaint
