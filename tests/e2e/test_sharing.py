"""Jobs that sit on one GPU together, through the real daemons. bench/ measures how well."""

import pytest
from harness.judge import PROTECTED, assert_intact, endings, running_burn
from harness.support import descriptors, wait_until

WITHOUT_SHIM = ("env", "-u", "LD_PRELOAD")


def seat(weight=50, memory="64M"):
    return ("--share-gpu", "--gpu-memory", memory, "--weight", weight, *PROTECTED)


def test_two_tenants_take_turns_within_one_stint_each(cluster):
    gated = [*seat(), "--", "sh", "-c", 'until [ -e go ]; do sleep 0.02; done; exec "$@"', "sh"]
    jobs = {
        seed: cluster.submit(*gated, *cluster.programs.burn_command(steps=200, seed=seed)) for seed in (1, 2)
    }
    for job in jobs.values():
        cluster.wait_for(job, "running")
    (cluster.work / "go").touch()
    for seed, job in jobs.items():
        assert_intact(cluster, job, steps=200, seed=seed)
        assert endings(cluster.show(job)) == ["exit"]
    record = cluster.record()
    assert len(record.turns(cluster.gpus()[0])) >= 10
    assert not record.overlaps()
    assert not record.select("checkpoint")
    # An open page would keep its job's whole tmpfs in memory.
    agent = cluster.pid("host0")
    wait_until(lambda: "/.gpurota/control" not in descriptors(agent).values(), "their pages to be closed")


def test_weights_divide_the_gpu_and_the_bill(cluster):
    light = running_burn(cluster, *seat(25), steps=100000, step_ms=20)
    heavy = running_burn(cluster, *seat(75), steps=200, step_ms=20)
    cluster.wait(heavy)
    cluster.cancel(light)
    record = cluster.record()
    together = record.work(job=heavy)
    beside = [work for work in record.work(job=light) if together[0].start < work.start < together[-1].end]
    worked = [sum(work.end - work.start for work in works) for works in (beside, together)]
    assert worked[0] / sum(worked) == pytest.approx(0.25, abs=0.1)
    for entry in cluster.json("history")["items"]:
        weight = 0.25 if entry["id"] == light else 0.75
        held = cluster.show(entry["id"])["stints"][0]["held_s"]
        assert entry["charged_gpu_seconds"] == pytest.approx(weight * held, rel=0.02)


@pytest.mark.parametrize("second", [seat(weight=60), seat(memory="200M"), PROTECTED])
def test_a_job_that_does_not_fit_beside_a_protected_tenant_waits(cluster, second):
    first = running_burn(cluster, *seat(), steps=150)
    later = cluster.burn(*second, steps=5)
    cluster.wait(later)
    assert [turn.job for turn in cluster.record().turns(cluster.gpus()[0])] == [first, later]


@pytest.mark.parametrize("rung", ["paused", "parked", "stored"])
def test_a_tenant_is_suspended_and_comes_back_while_the_other_runs_on(cluster, rung):
    if rung == "stored":
        cluster.require("store")
    other = running_burn(cluster, *seat(), steps=100000)
    job = running_burn(cluster, *seat(), steps=200, seed=2)
    cluster.suspend(job, rung)
    cluster.wait_for_progress(other, 20)
    cluster.resume(job)
    assert_intact(cluster, job, steps=200, seed=2)
    assert endings(cluster.show(other)) == [None]
    assert not cluster.record().overlaps()


def test_turns_go_on_after_the_agent_is_killed(cluster):
    jobs = {seed: running_burn(cluster, *seat(), steps=400, seed=seed) for seed in (1, 2)}
    for _ in range(2):
        cluster.restart("host0")
    for seed, job in jobs.items():
        assert_intact(cluster, job, steps=400, seed=seed)
    assert not cluster.record().overlaps()


def test_an_allocation_over_the_limit_fails_in_the_job(cluster):
    job = cluster.burn("--gpu-memory", "32M", steps=5, memory="64M")
    cluster.wait(job, expect=1)
    assert "OUT_OF_MEMORY" in cluster.log(job)


def test_a_job_that_gets_round_its_memory_limit_is_evicted(cluster):
    burn = cluster.programs.burn_command(steps=100000, memory="100M")
    job = cluster.submit("--gpu-memory", "64M", *PROTECTED, "--", *WITHOUT_SHIM, *burn)
    view = cluster.wait(job, expect=137)
    assert "over its --gpu-memory of 64 MiB" in view["reason"]


def test_a_tenant_that_sheds_the_shim_is_evicted(cluster):
    other = running_burn(cluster, *seat(), steps=100000)
    job = cluster.submit(*seat(), "--", *WITHOUT_SHIM, *cluster.programs.burn_command(steps=100000))
    assert "without the shim" in cluster.wait(job, expect=137)["reason"]
    cluster.wait_for_progress(other, 20)


@pytest.mark.parametrize("damage", ['head -c 65536 /dev/urandom 1<>"$P"', ': >"$P"'])
def test_a_tenant_that_damages_its_page_harms_nobody_else(cluster, damage):
    other = running_burn(cluster, *seat(), steps=300)
    agent = cluster.pid("host0")
    script = f'P=$GPUROTA_CONTROL_PAGE; "$@" & while :; do sleep 0.1; {damage}; done'
    cluster.submit(*seat(), "--", "sh", "-c", script, "sh", *cluster.programs.burn_command(steps=100000))
    assert_intact(cluster, other, steps=300)
    assert cluster.pid("host0") == agent


def test_a_serving_job_shares_a_gpu_with_a_batch_job(cluster):
    batch = running_burn(cluster, *seat(), steps=100000)
    serve = cluster.burn("--class", "serve", "--gpu-memory", "64M", steps=50)
    assert_intact(cluster, serve, steps=50)
    assert endings(cluster.show(batch)) == [None]
    assert not cluster.record().overlaps()


@pytest.mark.parametrize("options", [PROTECTED, seat()])
def test_a_stint_shows_how_long_the_gpu_really_worked_and_when_it_began_to(cluster, options):
    burn = cluster.programs.burn_command(steps=40, step_ms=50)
    job = cluster.submit(*options, "--", "sh", "-c", 'sleep 2; exec "$@"', "sh", *burn)
    (stint,) = cluster.wait(job)["stints"]
    work = cluster.record().work(job=job)
    assert stint["busy_s"] == pytest.approx(sum(entry.end - entry.start for entry in work), abs=0.8)
    assert stint["sliced_s"] == pytest.approx(stint["ran_s"], abs=0.5)
    assert stint["first_kernel_s"] == pytest.approx(work[0].start - stint["began"], abs=0.5)
