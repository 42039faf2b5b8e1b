"""Images in the shared tier, and jobs that go on from them on another host."""

import json
import shutil

import pytest
from harness.images import (
    assert_redone,
    block_host,
    flip_a_bit,
    harm,
    holding_up_readers,
    kill_agent_on_making,
    local_image,
    nearly_full,
    restart_with_loop_share,
    restart_with_small_disk,
    shared_entries,
    shared_image,
    truncate,
    wait_until_shared,
)
from harness.judge import PROTECTED, STEPS, assert_intact, endings, lasting_burn, let_finish, running_burn
from harness.support import USER, require_root, wait_until


@pytest.fixture
def two_hosts(make_cluster):
    cluster = make_cluster(hosts=2)
    cluster.require("store", "move", "device_filter")
    return cluster


def other_than(host):
    return "host1" if host == "host0" else "host0"


def store_and_shut_out(cluster, job):
    """Leaves the job stored and shared, with its host taken. Returns that host, and the job that has it."""
    cluster.suspend(job, "stored")
    home = cluster.show(job)["host"]
    wait_until_shared(cluster, job)
    return home, block_host(cluster, home)


@pytest.mark.parametrize("pairs", ["visible", "all"])
def test_a_stored_job_goes_on_on_another_host_and_leaves_nothing_behind(make_cluster, pairs):
    cluster = make_cluster(hosts=2, gpus=2, simgpu=["--gpu-pairs", pairs])
    cluster.require("store", "move", "device_filter")
    job = running_burn(cluster, steps=STEPS)
    home, _ = store_and_shut_out(cluster, job)
    block_host(cluster, home)
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)
    assert [stint["host"] for stint in cluster.show(job)["stints"]] == [home, other_than(home)]
    assert cluster.record(other_than(home)).select("kernel", job=job)
    wait_until(lambda: not list(cluster.dir.glob(f"*/jobs/{job}")), "the end of its records")
    wait_until(lambda: not list(cluster.dir.glob(f"shared-tier/*/{job}")), "the end of its images")


def test_a_moved_job_starts_programs_on_its_new_host_and_can_come_back(two_hosts):
    cluster = two_hosts
    burn = cluster.programs.burn_command("--fork-children", 1, steps=STEPS)
    script = 'echo kept >"$TMPDIR/x"; echo ready; until [ -e go ]; do sleep 0.05; done; "$@"; cat "$TMPDIR/x"'
    job = cluster.submit("--", "sh", "-c", script, "sh", *burn)
    cluster.wait_for_log(job, "ready")
    home, blocker = store_and_shut_out(cluster, job)
    first = cluster.show(job)["images"][0]["number"]
    cluster.resume(job)
    cluster.wait_for(job, "running")
    (cluster.work / "go").touch()
    cluster.wait_for_progress(job, 2)

    store_and_shut_out(cluster, job)
    assert not cluster.record(home).select("kernel", job=job)
    assert cluster.show(job)["images"][0]["number"] > first + 1
    cluster.cancel(blocker)
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)
    assert cluster.log(job).endswith("kept\n")
    assert [stint["host"] for stint in cluster.show(job)["stints"]] == [home, other_than(home), home]


@pytest.mark.parametrize("how", [flip_a_bit, truncate])
def test_a_damaged_local_image_is_replaced_by_its_shared_copy(cluster, how):
    cluster.require("store")
    job = running_burn(cluster, steps=STEPS)
    cluster.suspend(job, "stored")
    harm(local_image(cluster, job, wait_until_shared(cluster, job)["number"]), how)
    cluster.resume(job)
    view = cluster.wait_for(job, "running")
    assert any("its copy in the shared tier is used" in note for note in view["notes"])
    assert_intact(cluster, job, steps=STEPS)


@pytest.mark.parametrize("how", [flip_a_bit, truncate])
def test_a_damaged_shared_image_gives_way_to_the_one_before(two_hosts, how):
    cluster = two_hosts
    # Its steps must last for two stints.
    job = running_burn(cluster, steps=STEPS, step_ms=20)
    cluster.suspend(job, "paused")
    cluster.gpurota("checkpoint", job)
    wait_until_shared(cluster, job)
    cluster.resume(job)
    cluster.wait_for_progress(job, 5)
    home, _ = store_and_shut_out(cluster, job)
    cluster.gpurota("images", "prune", job, env={"GPUROTA_SOCKET": cluster.socket(home)})
    newest = cluster.wait_for(job, lambda view: not view["images"][0]["local"])["images"][0]
    harm(shared_image(cluster, job, newest["number"]), how)
    cluster.resume(job)
    view = cluster.wait_for(job, "running")
    assert any("does not match its digest" in note for note in view["notes"])
    assert_redone(cluster, job, steps=STEPS)


def test_a_shared_image_that_proves_damaged_on_another_host_is_copied_again_from_the_old_one(two_hosts):
    cluster = two_hosts
    job = running_burn(cluster, steps=STEPS)
    home, _ = store_and_shut_out(cluster, job)
    number = cluster.show(job)["images"][0]["number"]
    harm(shared_image(cluster, job, number), flip_a_bit)
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)
    assert [stint["host"] for stint in cluster.show(job)["stints"]] == [home, other_than(home)]
    assert f"image {number} is damaged" in cluster.daemon_log("leader")


def test_the_sweep_takes_the_image_of_a_job_that_was_cancelled_while_on_no_host(two_hosts):
    cluster = two_hosts
    job = running_burn(cluster, "-w", "host1", steps=STEPS)
    cluster.suspend(job, "stored")
    image = shared_image(cluster, job, wait_until_shared(cluster, job)["number"])
    cluster.gpurota("fence", "host1", "--now")
    cluster.gpurota("cancel", job)
    assert image.exists()
    # It is the hourly one, run at once.
    cluster.gpurota("images", "prune")
    assert not image.exists()


def test_a_job_with_no_good_image_starts_again_and_says_why(cluster):
    cluster.require("store")
    job = running_burn(cluster, steps=STEPS)
    cluster.suspend(job, "stored")
    number = wait_until_shared(cluster, job)["number"]
    harm(local_image(cluster, job, number), truncate)
    harm(shared_image(cluster, job, number), flip_a_bit)
    found = cluster.json("images", "verify", job, expect=1)["items"]
    assert [copy["ok"] for copy in found] == [False, False]
    cluster.resume(job)
    assert cluster.digest(job) == cluster.programs.reference_digest(steps=STEPS)
    assert cluster.show(job)["restart_count"] == 1
    assert f"job {job} is pending: image {number} is damaged" in cluster.daemon_log("host0")


def test_verifying_mends_a_shared_copy_and_pruning_keeps_what_the_job_needs(cluster):
    cluster.require("store")
    job = running_burn(cluster, steps=STEPS)
    cluster.suspend(job, "stored")
    number = wait_until_shared(cluster, job)["number"]
    harm(shared_image(cluster, job, number), flip_a_bit)
    assert "does not match its digest" in cluster.gpurota("images", "verify", expect=1).stdout
    wait_until(lambda: len(cluster.json("images", "verify")["items"]) == 2, "two good copies")

    ended = cluster.submit("--", "true")
    cluster.wait(ended)
    litter = shared_image(cluster, job, number).parents[1] / ended / "1"
    litter.mkdir(parents=True)
    (litter / "index").write_text("left by a host that died")
    assert "operator" in cluster.gpurota("images", "prune", user=USER, expect=2).stderr
    assert cluster.json("images", "verify", user=USER)["items"] == []
    would = cluster.json("images", "prune", "--dry-run")["items"]
    assert litter.exists()
    assert cluster.json("images", "prune")["items"] == would
    assert [(item["job"], item["copy"]) for item in would] == [(job, "local"), (ended, "shared")]
    assert not litter.exists()
    assert not local_image(cluster, job, number).exists()
    wait_until(lambda: not cluster.json("images", "list", job)["items"][0]["local"], "the leader to hear")
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)


def test_a_full_share_is_named_and_costs_nothing(cluster):
    cluster.require("store")
    share = restart_with_small_disk(cluster, cluster.dir / "shared-tier", "64m")
    job = running_burn(cluster, steps=STEPS)
    with nearly_full(share):
        cluster.suspend(job, "stored")
        cluster.wait_for(job, lambda view: any("No space left" in note for note in view["notes"]))
    wait_until_shared(cluster, job)
    assert len(list(share.glob(f"*/{job}/*"))) == 1
    assert not cluster.show(job)["notes"]
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)


def test_a_share_that_fails_writes_is_never_said_to_have_the_image(cluster):
    cluster.require("store")
    restart_with_loop_share(cluster, backing="4m")
    job = running_burn(cluster, steps=STEPS)
    cluster.suspend(job, "stored")
    view = cluster.wait_for(job, lambda view: any("not in the shared tier" in note for note in view["notes"]))
    assert not view["images"][0]["shared"]
    cluster.resume(job)
    assert_intact(cluster, job, steps=STEPS)


def test_a_share_that_hangs_holds_up_neither_the_agent_nor_the_job(make_cluster):
    cluster = make_cluster(agent=["--shared-timeout", "2s"])
    cluster.require("store")
    share = restart_with_loop_share(cluster, backing="256m")
    job = running_burn(cluster, steps=10**6)
    cluster.execute("fsfreeze", "--freeze", share)
    try:
        cluster.suspend(job, "stored")
        cluster.wait_for(job, lambda view: "shared tier" in (view["progress"] or {}).get("doing", ""))
        cluster.wait_for(job, lambda view: any("has not answered for 2s" in note for note in view["notes"]))
        cluster.resume(job)
        cluster.wait_for_progress(job, 2)
    finally:
        cluster.execute("fsfreeze", "--unfreeze", share)
    wait_until_shared(cluster, job)
    assert [copy["ok"] for copy in cluster.json("images", "verify")["items"]] == [True, True]


def test_the_agents_can_be_killed_in_the_middle_of_both_copies(two_hosts):
    cluster = two_hosts
    job = running_burn(cluster, steps=STEPS, memory="128M")
    home = cluster.show(job)["host"]
    share = cluster.dir / "shared-tier"
    client = kill_agent_on_making(cluster, home, share, f"*/{job}/*.*", "suspend", job, "--to", "stored")
    cluster.finish(client)
    number = wait_until_shared(cluster, job)["number"]
    assert [path.name for path in shared_entries(cluster, job)] == [str(number)]

    block_host(cluster, home)
    away = other_than(home)
    client = kill_agent_on_making(cluster, away, cluster.dir / away / "incoming", "*/*", "resume", job)
    cluster.finish(client)
    assert_intact(cluster, job, steps=STEPS, memory="128M")
    assert not list(cluster.dir.glob("host*/incoming/*"))


def test_a_quota_takes_spare_copies_first_and_then_refuses_a_store(make_cluster):
    cluster = make_cluster(agent=["--local-quota", "150M", "--shared-quota", "150M"])
    cluster.require("store")

    def stored_burn(expect=0):
        job = running_burn(cluster, steps=10**6, memory="80M")
        return job, cluster.suspend(job, "stored", expect=expect).stderr

    first, _ = stored_burn()
    wait_until_shared(cluster, first)
    second, _ = stored_burn()
    assert [(image["local"], image["shared"]) for image in cluster.show(first)["images"]] == [(False, True)]
    cluster.wait_for(second, lambda view: any("quota of 150 MiB" in note for note in view["notes"]))
    third, refusal = stored_burn(expect=2)
    assert "quota of 150 MiB" in refusal
    assert cluster.state(third) == "parked"


def test_a_users_quota_binds_no_other_user(make_cluster):
    require_root()
    cluster = make_cluster("--no-shared-tier", agent=["--user-quota", "100M"])
    cluster.require("store")
    for user, code in ((None, 0), (USER, 0), (None, 2)):
        job = running_burn(cluster, steps=10**6, memory="60M", user=user)
        refusal = cluster.suspend(job, "stored", expect=code).stderr
    assert "its owner's images" in refusal


def test_a_parked_job_is_stored_before_memory_runs_out_and_read_ahead_of_its_turn(make_cluster):
    cluster = make_cluster(agent=["--store-below", "1024T"])
    cluster.require("store")
    # A store that outlasts the rival's window leaves nothing to read ahead until the next round.
    job = lasting_burn(cluster, "--min-runtime", "200ms")
    rival = cluster.submit("--min-runtime", "2s", "--", "sleep", 3600)
    assert "needed the memory" in cluster.wait_for(job, "stored")["reason"]
    wait_until(lambda: "has been read ahead" in cluster.daemon_log("host0"), "a read ahead")
    cluster.cancel(rival)
    let_finish(cluster)
    assert_intact(cluster, job, steps=STEPS)


@pytest.mark.parametrize("tier", [True, False])
def test_a_shutdown_with_no_leader_stores_every_job_and_they_go_on_afterwards(make_cluster, tier):
    require_root()
    cluster = make_cluster(*([] if tier else ["--no-shared-tier"]))
    cluster.require("store")
    parked = running_burn(cluster, steps=STEPS, seed=2)
    protected = running_burn(cluster, *PROTECTED, steps=STEPS, step_ms=30)
    cluster.kill("leader")
    assert "operator" in cluster.gpurota("prepare-shutdown", user=USER, expect=2).stderr
    cluster.gpurota("prepare-shutdown")
    for job in (parked, protected):
        assert not cluster.job_processes(job)
        assert len(shared_entries(cluster, job)) == int(tier)
    cluster.restart("host0")
    assert_intact(cluster, protected, steps=STEPS)
    assert_intact(cluster, parked, steps=STEPS, seed=2)
    view = cluster.show(protected)
    assert endings(view) == ["store", "exit"]
    assert 3400 < view["stints"][0]["window_cut_s"] < 3600


def test_a_drained_job_that_proves_unstorable_when_parked_still_gets_its_warning(two_hosts):
    cluster = two_hosts
    burn = cluster.programs.burn_command("--fork-children", 1, steps=10**6)
    script = '[ "$GPUROTA_RESTART_COUNT" = 1 ] && exit; trap "echo warned" TERM; env -u LD_PRELOAD "$@"'
    job = cluster.submit("--", "sh", "-c", script, "sh", *burn)
    cluster.wait_for_progress(job, 2)
    cluster.gpurota("drain", cluster.show(job)["host"])
    view = cluster.wait(job)
    assert endings(view) == ["requeue", "exit"]
    assert "forked without the shim" in view["stints"][0]["reason"]
    assert "warned" in cluster.log(job)


def test_jobs_on_one_host_get_ports_of_their_own_unless_they_chose_one(make_cluster):
    cluster = make_cluster(gpus=3)
    jobs = [cluster.submit("--", "env", env=env) for env in ({}, {}, {"MASTER_PORT": 1234})]
    for job in jobs:
        cluster.wait(job)
    first, second, chooser = (dict(line.split("=", 1) for line in cluster.log(j).splitlines()) for j in jobs)
    assert first["MASTER_PORT"] == first["PET_MASTER_PORT"] != second["MASTER_PORT"]
    assert (first["PET_NNODES"], first["PET_NODE_RANK"], first["MASTER_ADDR"]) == ("1", "0", "127.0.0.1")
    assert chooser["MASTER_PORT"] == "1234"
    assert not [name for name in first if name.startswith("SLURM_")]


def test_a_drain_names_a_share_that_keeps_failing_and_ends_once_that_is_mended(cluster):
    cluster.require("store")
    share = restart_with_small_disk(cluster, cluster.dir / "shared-tier", "64m")
    remount = ["mount", cluster.dir / "shared-tier", "-o"]
    job = running_burn(cluster, steps=STEPS)
    cluster.in_own_mounts(*remount, "remount,ro")
    drain = cluster.gpurota("drain", "host0", "--json", expect=1)
    assert "host0 cannot be drained" in drain.stderr
    assert "Read-only file system" in drain.stderr
    assert [leaver["stuck"] for leaver in json.loads(drain.stdout)["items"][0]["jobs"]] == [True]
    cluster.in_own_mounts(*remount, "remount,rw")
    cluster.gpurota("images", "verify")
    wait_until(lambda: cluster.host()["state"] == "drained", "the end of the drain")
    assert list(share.glob(f"*/{job}/*/index"))
    cluster.gpurota("uncordon", "host0")
    assert_intact(cluster, job, steps=STEPS)


def test_an_image_that_cannot_be_read_is_not_copied_for_ever_and_can_be_dropped(cluster):
    cluster.require("store")
    job = running_burn(cluster, steps=STEPS, step_ms=40)
    cluster.gpurota("checkpoint", job)
    wait_until_shared(cluster, job)
    cluster.wait_for_progress(job, 5)
    name = cluster.dir / "shared-tier/id"
    away = name.rename(cluster.root / "id")
    cluster.suspend(job, "stored")
    index = local_image(cluster, job, 2) / "index"
    index.unlink()
    index.symlink_to("gone")
    away.rename(name)
    assert f"gpurota images drop {job} 2" in cluster.gpurota("drain", "host0", expect=1).stderr
    assert any("its image is damaged" in note for note in cluster.show(job)["notes"])
    cluster.gpurota("images", "drop", job, 2)
    cluster.gpurota("drain", "host0")
    cluster.gpurota("uncordon", "host0")
    cluster.resume(job)
    assert_redone(cluster, job, steps=STEPS)


def test_a_job_on_no_host_can_drop_its_newest_image(two_hosts):
    cluster = two_hosts
    job = running_burn(cluster, steps=STEPS, step_ms=40)
    cluster.gpurota("checkpoint", job)
    wait_until_shared(cluster, job)
    cluster.wait_for_progress(job, 5)
    cluster.suspend(job, "stored")
    wait_until_shared(cluster, job)
    cluster.gpurota("fence", cluster.show(job)["host"], "--now")
    assert [image["number"] for image in cluster.json("images", "drop", job, 2)["images"]] == [1]
    cluster.resume(job)
    assert_redone(cluster, job, steps=STEPS)


def test_a_prune_need_not_wait_for_a_verify_and_what_it_takes_is_not_called_damaged(make_cluster):
    cluster = make_cluster(gpus=2)
    cluster.require("store")
    jobs = [running_burn(cluster, steps=10**6) for _ in range(2)]
    for job in jobs:
        cluster.suspend(job, "stored")
        wait_until_shared(cluster, job)
    with holding_up_readers(local_image(cluster, jobs[0], 1) / "manifest") as is_awaited:
        verify = cluster.start_gpurota("images", "verify", "--json")
        wait_until(is_awaited, "the verify to begin")
        assert "being verified" in cluster.gpurota("images", "verify", expect=2).stderr
        assert [item["copy"] for item in cluster.json("images", "prune", jobs[1])["items"]] == ["local"]
        assert verify.poll() is None
    found = json.loads(cluster.finish(verify).stdout)["items"]
    assert [(copy["job"], copy["local"]) for copy in found] == [
        (jobs[0], True),
        (jobs[0], False),
        (jobs[1], False),
    ]


def test_a_prune_takes_an_image_that_was_read_ahead_in_vain(cluster):
    cluster.require("store")
    job = running_burn(cluster, *PROTECTED, steps=STEPS)
    cluster.suspend(job, "stored")
    wait_until_shared(cluster, job)
    cluster.gpurota("fence", "host0", "--now")
    wait_until(lambda: not list(cluster.dir.glob("host0/jobs/*")), "the end of its record")
    cluster.gpurota("uncordon", "host0")
    slow = cluster.submit("--on-preempt", "requeue", "--", "sh", "-c", 'trap "" TERM; echo ready; sleep 3600')
    cluster.wait_for_log(slow, "ready")
    cluster.resume(job)
    wait_until(lambda: "has been read ahead" in cluster.daemon_log("host0"), "a read ahead")
    cluster.suspend(job, "stored")
    assert list(cluster.dir.glob("host0/incoming/*"))
    cluster.gpurota("images", "prune")
    assert not list(cluster.dir.glob("host0/incoming/*"))


def test_verify_calls_a_missing_shared_image_damaged_only_if_the_leader_still_wants_it(two_hosts):
    cluster = two_hosts
    near, far = (running_burn(cluster, "-w", host, steps=10**6) for host in ("host0", "host1"))
    for job in (near, far):
        cluster.suspend(job, "stored")
        wait_until_shared(cluster, job)
    with holding_up_readers(local_image(cluster, near, 1) / "manifest") as is_awaited:
        verify = cluster.start_gpurota("images", "verify")
        wait_until(is_awaited, "the verify to begin")
        cluster.cancel(far)
        wait_until(lambda: not shared_entries(cluster, far), "the end of its images")
    cluster.finish(verify)

    shutil.rmtree(shared_image(cluster, near, 1))
    cluster.kill("leader")
    assert "may only have been replaced" in cluster.gpurota("images", "verify", expect=1).stdout
    cluster.up()
    assert "replaced" not in cluster.gpurota("images", "verify", expect=1).stdout
    wait_until(lambda: shared_entries(cluster, near), "a new copy")
