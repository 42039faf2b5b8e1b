"""From a fault back into service with no command typed, and rolling drains."""

import re
from pathlib import Path

import pytest
from harness.judge import STEPS, assert_intact, endings, lasting_burn, let_finish
from harness.support import wait_until


def repairs(cluster, *hosts):
    return cluster.json("repairs", *hosts)["items"]


def stages(cluster):
    return [repair["stage"] for repair in repairs(cluster)]


def history(cluster):
    return "\n".join(event["what"] for repair in repairs(cluster) for event in repair["history"])


def wait_for_return(cluster):
    wait_until(lambda: set(stages(cluster)) == {"in-service"}, "the return to service")
    assert {host["state"] for host in cluster.hosts()} == {"ready"}
    assert not any(host["ailments"] for host in cluster.hosts())


def assert_right_digest(cluster, job, seed=1):
    """A burn that had finished when the fault came starts again, and prints its digest once more."""
    starts = 1 + cluster.wait(job)["restart_count"]
    digests = re.findall(r"^digest (\w+)$", cluster.log(job), re.MULTILINE)
    assert set(digests) == {cluster.programs.reference_digest(steps=STEPS, seed=seed)}
    assert len(digests) <= starts


def held_hook(cluster, name, then="true"):
    """Notes its host in `hooked`, and waits for `go`, both in the work directory."""
    script = f'echo $GPUROTA_HOST >>"$0/hooked"; until [ -e "$0/go" ]; do sleep 0.05; done; {then}'
    return f"--hook={name}=/bin/sh -c '{script}' {cluster.work}"


@pytest.mark.parametrize(
    ("fault", "hook", "ending"),
    [(("xid", 79), "reboot", "fault"), (("xid", 48), "reset", "fault"), (("nvlink",), "reset", "park")],
    ids=["xid-79", "xid-48", "nvlink"],
)
def test_a_fault_is_repaired_and_every_job_ends_with_the_right_digest(make_cluster, fault, hook, ending):
    cluster = make_cluster(hosts=2, gpus=2)
    cluster.require("store", "move")
    cluster.gpurota("cordon", "host1")
    struck, neighbour = lasting_burn(cluster, seed=1), lasting_burn(cluster, seed=2)
    cluster.gpurota("uncordon", "host1")
    gpu = cluster.gpus().index(cluster.show(struck)["stints"][0]["gpus"][0])

    cluster.inject(*fault, gpu=gpu)
    wait_for_return(cluster)
    assert f"running the {hook} hook" in history(cluster)
    assert "the burn-in passed" in history(cluster)

    let_finish(cluster)
    assert_right_digest(cluster, struck, seed=1)
    assert endings(cluster.show(struck))[0] in {ending, ending.replace("park", "store")}
    assert_intact(cluster, neighbour, STEPS, seed=2)
    whole = cluster.burn("-G", 2, "-w", "host0", steps=3)
    assert_intact(cluster, whole, 3)


def hooked(cluster):
    path = cluster.work / "hooked"
    return path.read_text().split() if path.exists() else []


def test_a_repair_outlasts_both_daemons_and_runs_its_hook_once(make_cluster):
    cluster = make_cluster(start=False)
    reset = f"{cluster.programs.prefix}/bin/gpurota-simgpu reset --dir {cluster.dir} host0 $GPUROTA_GPU"
    cluster.start(agent=[held_hook(cluster, "reset", reset)])
    job = lasting_burn(cluster)
    cluster.inject("xid", 48)
    wait_until(lambda: hooked(cluster), "the hook")
    cluster.restart("leader", "host0")

    assert "still closed" in cluster.gpurota("uncordon", "host0:0").stderr
    assert cluster.host()["state"] == "repairing"
    assert "xid-48" in cluster.host()["reason"]
    assert cluster.state(job) == "pending"
    (cluster.work / "go").touch()
    wait_for_return(cluster)
    let_finish(cluster)
    assert_right_digest(cluster, job)
    assert hooked(cluster) == ["host0"]
    assert "reboot" not in history(cluster)


def test_a_reset_that_fails_across_a_restart_of_the_agent_gets_a_second_try(make_cluster):
    cluster = make_cluster(start=False)
    reset = f"{cluster.programs.prefix}/bin/gpurota-simgpu reset --dir {cluster.dir} host0 $GPUROTA_GPU"
    cluster.start(agent=[held_hook(cluster, "reset", f'[ $(wc -l <"$0/hooked") = 2 ] && {reset}')])
    cluster.inject("xid", 48)
    wait_until(lambda: hooked(cluster), "the hook")
    cluster.restart("host0")
    (cluster.work / "go").touch()
    wait_for_return(cluster)
    assert hooked(cluster) == ["host0", "host0"]
    assert "reboot" not in history(cluster)


def test_a_gpu_that_no_hook_cures_gets_a_ticket_and_waits_for_a_person(make_cluster):
    cluster = make_cluster(gpus=2)
    cluster.inject("xid", 48, "permanent")
    wait_until(lambda: "the ticket hook has run" in history(cluster), "the ticket")
    assert "xid-48" in (cluster.dir / "host0/tickets").read_text()
    assert "needs-person" in cluster.gpurota("repairs", "--watch", expect=1).stdout
    assert [gpu["state"] for gpu in cluster.host()["gpus"]] == ["repairing", "ready"]
    cluster.inject("clear")
    cluster.gpurota("repairs", "clear", "host0:0", "--reason", "new board")
    wait_for_return(cluster)
    assert "new board" in cluster.gpurota("repairs", "host0").stdout


def test_a_failed_hook_that_says_much_is_recorded_with_its_last_words_and_its_log(make_cluster):
    cluster = make_cluster(start=False)
    cluster.start(agent=["--hook=reset=/bin/sh -c 'seq -s , 2000; exit 3'"])
    cluster.inject("xid", 48)
    wait_until(lambda: "exited with 3" in history(cluster), "the hook's failure")
    log = re.search(r"1999,2000 \(see (\S+)\)", history(cluster))
    assert log and Path(log[1]).read_text().startswith("1,2,3,"), history(cluster)


def test_a_rolling_drain_takes_one_host_at_a_time_and_outlasts_its_command(make_cluster):
    cluster = make_cluster(start=False)
    cluster.start(hosts=2, agent=[held_hook(cluster, "upgrade")])
    cluster.require("store", "move")
    job = lasting_burn(cluster)
    assert "has no hook" in cluster.gpurota("drain", "--rolling", "host0", "--hook", "x", expect=2).stderr
    rolling = ("drain", "--rolling", "host[0-1]", "--hook", "upgrade")
    assert f"would strand job {job}" in cluster.gpurota(*rolling, "--dry-run").stderr
    assert stages(cluster) == []

    assert "the leader goes on" in cluster.gpurota(*rolling, "--deadline", "0.1s", expect=1).stderr
    wait_until(lambda: hooked(cluster), "the hook")
    cluster.restart("leader")
    assert stages(cluster) == ["hook", "queued"]
    (cluster.work / "go").touch()
    cluster.gpurota("repairs", "--watch")
    assert hooked(cluster) == ["host0", "host1"]
    let_finish(cluster)
    assert_intact(cluster, job, STEPS)
