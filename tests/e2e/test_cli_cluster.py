"""up, down, hosts and doctor."""

import json
import signal

import pytest
from harness.support import USER, is_alive, ordinary_user, require_root

DAEMONS = ["leader", "host0", "host0/dev"]


def test_up_makes_the_hosts_that_were_asked_for(make_cluster):
    cluster = make_cluster(hosts=2, gpus=3, gpu_memory="64M")
    hosts = cluster.hosts()
    assert [(host["name"], host["state"]) for host in hosts] == [("host0", "ready"), ("host1", "ready")]
    gpus = [gpu for host in hosts for gpu in host["gpus"]]
    assert len({gpu["uuid"] for gpu in gpus}) == 6
    assert {gpu["memory_bytes"] for gpu in gpus} == {64 << 20}
    cluster.gpurota("run", "-w", "host0", "true", env={"GPUROTA_SOCKET": cluster.socket("host1")})


def test_up_hosts_and_doctor_name_a_missing_rung(make_cluster):
    cluster = make_cluster(start=False)
    up = cluster.start(agent=["--without", "store"])
    assert up.stdout == f"export GPUROTA_SOCKET={cluster.socket()}\n"
    assert "simulated" in up.stderr and "no store: " in up.stderr
    assert cluster.host()["rungs"] == ["pause", "park", "requeue"]
    assert "pause,park,requeue" in cluster.gpurota("hosts").stdout
    checks = {check["name"]: check for check in cluster.json("doctor")["checks"]}
    assert checks["park"]["ok"] and not checks["store"]["ok"]
    assert checks["store"]["remedy"] in cluster.gpurota("doctor").stdout


def test_doctor_needs_no_agent_and_fails_only_if_no_job_could_run(workspace):
    workspace.use_simulated_driver()
    assert workspace.json("doctor", user=None)["ok"]
    broken = workspace.gpurota("doctor", "--json", env={"GPUROTA_SIMGPU_DIR": workspace.work}, expect=1)
    report = json.loads(broken.stdout)
    assert not report["ok"] and any(check["remedy"] for check in report["checks"] if not check["ok"])


def test_up_again_starts_only_what_is_missing_with_the_settings_it_had(make_cluster):
    cluster = make_cluster(hosts=2, gpus=3)
    before = {daemon: cluster.pid(daemon) for daemon in [*DAEMONS, "host1"]}
    cluster.up("--simulated", "--gpus", 3)
    assert "--gpus differs" in cluster.up("--gpus", 2, expect=2).stderr
    cluster.restart("host1")
    assert [daemon for daemon, pid in before.items() if cluster.pid(daemon) != pid] == ["host1"]
    assert len(cluster.gpus("host1")) == 3


@pytest.mark.parametrize("dead", [[], DAEMONS], ids=["daemons alive", "daemons dead"])
def test_down_ends_every_job_and_a_later_up_knows_it(cluster, dead):
    parked = cluster.burn(steps=100_000)
    cluster.wait_for_progress(parked)
    cluster.suspend(parked)
    running = cluster.submit("sh", "-c", "trap '' TERM; echo started; sleep 600")
    cluster.wait_for_log(running, "started")
    pending = cluster.submit("sleep", 600)
    for daemon in dead:
        cluster.kill(daemon)
    cluster.down()
    # `down` does not wait for a driver helper, which ends a moment after its agent.
    left = [line for line in cluster.processes().values() if not line.endswith("/gpurota-driver-helper")]
    assert left == [] and cluster.cgroups() == []
    cluster.wait_until_deserted()
    cluster.up()
    assert [cluster.state(job) for job in (parked, running, pending)] == ["cancelled"] * 3


def test_down_does_not_signal_the_pid_in_a_stale_file(cluster):
    bystander = cluster.spawn("sleep", 600)
    cluster.kill("leader")
    (cluster.dir / "leader/pid").write_text(f"{bystander.pid}\n")
    cluster.down()
    assert bystander.poll() is None


def test_down_releases_an_attached_client(cluster):
    run = cluster.start_gpurota("run", "sh", "-c", "echo started; sleep 600")
    assert run.stdout.readline() == "started\n"
    cluster.down()
    assert "gpurota down" in cluster.finish(run, expect=125).stderr


@pytest.mark.parametrize("ending", ["Ctrl-C", "down"])
def test_up_without_detach_stays_until_the_cluster_is_ended(make_cluster, ending):
    cluster = make_cluster(start=False)
    up = cluster.start_gpurota("up", "--dir", cluster.dir, "--simulated")
    assert up.stdout.readline().startswith("export GPUROTA_SOCKET=")
    cluster.wait_for(cluster.submit("sleep", 600), "running")
    leader = cluster.pid("leader")
    if ending == "down":
        cluster.down()
    else:
        up.send_signal(signal.SIGINT)
    cluster.finish(up)
    assert not is_alive(leader)
    cluster.wait_until_deserted()


def test_two_ups_at_once_make_one_cluster(make_cluster):
    cluster = make_cluster(start=False)
    for up in [
        cluster.start_gpurota("up", "--dir", cluster.dir, "--simulated", "--detach") for _ in range(2)
    ]:
        cluster.finish(up)
    assert sum("gpurota-leader" in line for line in cluster.processes().values()) == 1


def test_an_ordinary_user_can_run_a_cluster_in_a_directory_with_a_long_odd_name(make_cluster):
    cluster = make_cluster(start=False, user=ordinary_user())
    cluster.dir = cluster.root / ("it's a " + "long " * 25 + "name")
    cluster.environment["GPUROTA_SOCKET"] = cluster.socket()
    assert "no store: " in cluster.start().stderr
    assert len(cluster.digest(cluster.burn(steps=3))) > 0


def test_root_does_not_run_what_another_users_settings_name(make_cluster):
    require_root()
    cluster = make_cluster(user=USER)
    assert f"belongs to uid {USER}" in cluster.up(user=0, expect=2).stderr
