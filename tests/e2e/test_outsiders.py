"""GPU use outside any job, through the real daemons."""

import os
import signal

import pytest
from harness.support import is_alive, ordinary_user, require, wait_until


def start_outsider(cluster, *more, host="host0", user=None, preload=""):
    """A burn that is started by hand, on the first GPU unless `more` names another."""
    driver = {
        "LD_PRELOAD": preload,
        "LD_LIBRARY_PATH": cluster.programs.prefix / "lib/simgpu",
        "GPUROTA_SIMGPU_DIR": cluster.dir / host / "dev",
    }
    return cluster.spawn(
        *cluster.programs.burn_command(*more, steps=100000, step_ms=50), env=driver, user=user
    )


def outsiders(cluster, host="host0"):
    return cluster.host(host)["outsiders"]


def wait_for_outsiders(cluster, *processes, host="host0"):
    pids = sorted(process.pid for process in processes)
    wait_until(
        lambda: sorted(found["pid"] for found in outsiders(cluster, host)) == pids,
        lambda: f"outsiders {pids}: {outsiders(cluster, host)}",
    )


def bpf_check(cluster):
    return next(check for check in cluster.host()["checks"] if check["name"] == "bpf")


@pytest.mark.parametrize("bpf", [True, False], ids=["bpf", "polling"])
def test_an_outsider_is_shown_on_its_own_host_until_it_has_gone(make_cluster, bpf):
    cluster = make_cluster(hosts=2, gpus=2, agent=[] if bpf else ["--without=bpf"])
    if bpf:
        require(bpf_check(cluster)["ok"], bpf_check(cluster)["detail"])
    else:
        assert "polling" in bpf_check(cluster)["consequence"]
    user = ordinary_user()
    outsider = start_outsider(cluster, "--device", 1, host="host1", user=user)
    wait_for_outsiders(cluster, outsider, host="host1")
    (found,) = outsiders(cluster, "host1")
    assert (found["uid"], found["gpu"]) == (user or os.getuid(), cluster.gpus("host1")[1])
    assert found["command"] == "gpurota-burn"
    assert str(outsider.pid) in cluster.gpurota("hosts").stdout
    assert not outsiders(cluster, "host0")
    outsider.kill()
    wait_for_outsiders(cluster, host="host1")


def test_no_job_runs_on_an_outsiders_gpu_until_it_has_gone(make_cluster):
    cluster = make_cluster(gpus=2)
    outsider = start_outsider(cluster)
    # The leader need not have heard of it yet.
    assert outsider.stdout.readline() == "step 1\n"
    both = cluster.burn("-G", 2, steps=3, more=["--device", "all"])
    wait_for_outsiders(cluster, outsider)
    one = cluster.burn(steps=3)
    cluster.wait(one)
    assert {entry.gpu for entry in cluster.record().work(job=one)} == {cluster.gpus()[1]}
    assert cluster.state(both) == "pending"
    outsider.kill()
    cluster.wait(both)
    assert not cluster.record().overlaps()


def test_denying_ends_an_outsider_and_spares_jobs_and_other_clusters(make_cluster):
    cluster, lenient = make_cluster(gpus=2, agent=["--outsiders=deny"]), make_cluster()
    elsewhere = start_outsider(lenient)
    wait_for_outsiders(lenient, elsewhere)
    job = cluster.burn(steps=100000)
    cluster.wait_for_progress(job)
    adopted = start_outsider(cluster, preload=cluster.programs.prefix / "lib/libgpurota.so")
    assert adopted.stdout.readline() == "step 1\n"
    # The next agent has to know the jobs' processes before it first looks.
    cluster.restart("host0")
    outsider = start_outsider(cluster, user=ordinary_user())
    cluster.finish(outsider, expect=-signal.SIGTERM)
    cluster.wait_for_progress(job)
    assert len(cluster.show(job)["stints"]) == 1
    assert is_alive(adopted.pid) and is_alive(elsewhere.pid)
    ended = [line for line in cluster.daemon_log("host0").splitlines() if "outsiders are denied" in line]
    assert len(ended) == 1
    assert f"pid {outsider.pid} " in ended[0]


def test_watching_leaves_nothing_in_a_job_that_keeps_it_from_being_stored(cluster):
    cluster.require("store")
    require(bpf_check(cluster)["ok"], bpf_check(cluster)["detail"])
    job = cluster.burn(steps=100000)
    cluster.wait_for_progress(job)
    cluster.suspend(job, "stored")
    cluster.resume(job)
    cluster.wait_for_progress(job)
    assert "an outsider" not in cluster.daemon_log("host0")


def test_an_observing_agent_keeps_each_users_gpu_time_through_a_restart(make_cluster):
    cluster = make_cluster(start=False)
    config = cluster.root / "agent.toml"
    config.write_text('mode = "observe"\noutsiders = "deny"\n')
    cluster.start(agent=[f"--config={config}"])
    user = ordinary_user()
    outsider = start_outsider(cluster, user=user)
    wait_for_outsiders(cluster, outsider)
    since = outsiders(cluster)[0]["since"]

    def worked():
        return sum(entry.end - entry.start for entry in cluster.record().work() if entry.start > since)

    wait_until(lambda: worked() > 4, "four seconds of work")
    assert is_alive(outsider.pid)
    outsider.kill()
    wait_for_outsiders(cluster)
    (use,) = cluster.host()["use"]
    assert use["uid"] == (user or os.getuid())
    assert use["busy_s"] == pytest.approx(worked(), abs=1.5)
    assert use["held_s"] >= use["busy_s"]

    cluster.restart("host0", "leader")
    assert cluster.host()["use"] == [use]
