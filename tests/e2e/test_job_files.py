"""Job files, replicas and retries."""

from harness.judge import endings
from harness.replicas import FourAndASpare
from harness.support import ROOT, wait_until

EXAMPLE = ROOT / "examples/job-files/serve.toml"

SERVERS = """
[groups.prefill]
command = 'echo "port $GPUROTA_PORT"'
[groups.decode]
replicas = 2
retries = 1
command = '''
echo "$GPUROTA_REPLICA of $GPUROTA_REPLICAS, start $GPUROTA_RESTART_COUNT, for $GPUROTA_PEERS_PREFILL"
exit $((GPUROTA_REPLICA * 5))
'''
"""


def test_a_file_runs_as_one_job_whose_replicas_can_be_named(make_cluster):
    cluster = make_cluster(gpus=3)
    file = cluster.root / "servers.toml"
    file.write_text(SERVERS)
    ran = cluster.gpurota("run", "-f", file, expect=5)
    assert "job 1 has failed: 1.decode.1: " in ran.stderr
    port = cluster.show("1.prefill")["replica"]["port"]
    lines = [line.replace(f":{port}", ":PORT").split(", for ") for line in sorted(ran.stdout.splitlines())]
    assert [line[0] for line in lines] == [
        "decode.0: 0 of 2, start 0",
        "decode.1: 1 of 2, start 0",
        "decode.1: 1 of 2, start 1",
        f"prefill.0: port {port}",
    ]
    assert all(line[1].endswith(":PORT") for line in lines[:3])
    assert sorted(cluster.gpurota("logs", 1).stdout.splitlines()) == sorted(ran.stdout.splitlines())
    assert cluster.gpurota("logs", "1.prefill").stdout == f"port {port}\n"
    cluster.wait("1.decode.0")
    assert "1 of 1 used" in cluster.gpurota("show", "1.decode.1").stdout
    assert "the nearest is 1.decode.1" in cluster.gpurota("show", "1.decod.1", expect=2).stderr
    [ended] = cluster.json("history")["items"]
    assert (ended["id"], ended["name"], ended["gpus"], ended["exit_code"]) == ("1", "servers", 3, 5)

    file.write_text(SERVERS + 'gpu_type = "b999"\n')
    assert "servers.toml:4: group 'decode': " in cluster.gpurota("submit", "-f", file, expect=2).stderr


def test_the_example_runs_and_is_cancelled_as_one(make_cluster):
    cluster = make_cluster(hosts=2, gpus=2)
    (cluster.root / "serve.toml").write_text(EXAMPLE.read_text())
    job = cluster.submit("-f", cluster.root / "serve.toml")
    cluster.wait_for_progress(f"{job}.decode.1")
    cluster.wait_for_progress(f"{job}.prefill")
    assert [item["id"] for item in cluster.queue()] == [job]
    assert f"is at {cluster.json('peers', job)['items'][0]['address']}\n" in cluster.log(f"{job}.decode.1")
    cluster.cancel(job)
    assert all(replica["ended"] for replica in cluster.wait(job, expect=130)["replicas"])


def assert_only_the_victim_restarted(scene):
    cluster = scene.cluster
    first = scene.wait_for_replacement()
    filler = cluster.record(scene.spare).work(job=scene.filler)
    assert filler and filler[-1].end <= first.start
    # It can be at work before its agent has recorded the start.
    assert endings(cluster.wait_for(scene.victim["id"], "running")) == ["fault", None]
    for replica in scene.others:

        def work(replica=replica):
            return cluster.record(replica["host"]).work(job=replica["id"])

        wait_until(lambda: work()[-1].start > first.start, "work after the replacement")
        # One process did all of it, was never suspended, and had its GPU to itself.
        record = cluster.record(replica["host"])
        assert len({kernel.pid for kernel in work()}) == 1
        assert not record.select("checkpoint", job=replica["id"], call="lock")
        assert {kernel.job for kernel in record.work()} == {replica["id"]}
        assert endings(cluster.show(replica["id"])) == [None]


def with_a_spare(make_cluster):
    return FourAndASpare(make_cluster("--leader-option=--spares=1", hosts=5))


def test_three_replicas_run_on_while_the_one_on_a_dead_host_moves_to_the_spare(make_cluster):
    scene = with_a_spare(make_cluster)
    scene.kill_host()
    scene.cluster.gpurota("fence", scene.victim["host"])
    assert_only_the_victim_restarted(scene)
    scene.cluster.up()


def test_three_replicas_run_on_while_the_one_whose_gpu_fell_off_the_bus_moves_to_the_spare(make_cluster):
    scene = with_a_spare(make_cluster)
    scene.cluster.inject("xid", 79, host=scene.victim["host"])
    assert_only_the_victim_restarted(scene)
