"""What the daemons tell Prometheus and dcgm-exporter, and the alerts that are shipped."""

import json
import os
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError

import pytest
from harness.metrics import ALERTS, LISTEN, Prometheus, find_program, get, scrape, url_of, wait_for_metric
from harness.support import ROOT, wait_until

MANUAL = (ROOT / "docs/metrics.md").read_text()
BUDGETS = """
[accounts."lab"]
share = 1
[accounts."lab/a"]
share = 1
cap_gpu_hours = 100
"""
TYPED = b'a"} 1\n\\ \xff\xc3\xa9'
TYPED_AS_SHOWN = 'a"} 1\\n\\ \\xff\u00e9'
TOKEN = "0123456789abcdef0123"


@pytest.fixture
def observed(make_cluster):
    """Starts a cluster whose daemons serve metrics, and whose agent keeps a job map in `root/map`."""

    def start(*more, token=False, **options):
        cluster = make_cluster(start=False)
        cluster.root.chmod(0o1777)
        words = [LISTEN]
        if token:
            (cluster.root / "token").touch(0o600)
            (cluster.root / "token").write_text(TOKEN + "\n")
            words.append(f"--metrics-token-file={cluster.root}/token")
        leader = [f"--leader-option={word}" for word in words]
        cluster.start(*leader, *more, agent=[*words, f"--job-map-dir={cluster.root}/map"], **options)
        return cluster

    return start


def hold_a_gpu(cluster, *options):
    job = cluster.submit(*options, "--", "sleep", 600)
    cluster.wait_for(job, "running")
    return job


def job_map(cluster):
    return {path.name: path.read_text() for path in (cluster.root / "map").glob("?")}


def test_the_metrics_follow_jobs_hosts_and_accounts(observed):
    # A repair could clear the ailment before it is scraped.
    cluster = observed("--leader-option=--repair-limit=0%", gpus=2, budgets=BUDGETS)
    cluster.require("park")
    protected = hold_a_gpu(cluster, "--min-runtime", "1h", "-J", TYPED)
    filler = cluster.burn(steps=10**6)
    cluster.wait_for_progress(filler)
    leader = wait_for_metric(cluster, "leader", 2, "gpurota_jobs", state="running")
    uses = {labels["use"]: count for labels, count in leader.series("gpurota_gpus") if count}
    assert uses == {"allocated": 1, "unallocated": 1}
    assert leader.sum("gpurota_account_allocated_gpus", account="lab", leaf="false") == 1
    assert leader.sum("gpurota_account_cap_gpu_seconds", account="lab/a", leaf="true") == 360000

    agent = wait_for_metric(cluster, "host0", 2, "gpurota_gpu_jobs")
    ((labels, _),) = agent.series("gpurota_gpu_job_info", hpc_job=protected)
    assert [labels["UUID"]] == cluster.show(protected)["stints"][0]["gpus"]
    assert labels["UUID"] == cluster.gpus()[int(labels["gpu"])]
    assert (labels["name"], labels["account"], labels["class"]) == (TYPED_AS_SHOWN, "lab/a", "batch")
    assert agent.sum("gpurota_agent_has_leader") == 1

    debug = hold_a_gpu(cluster, "--class", "debug")
    leader = wait_for_metric(cluster, "leader", 1, "gpurota_waiting_jobs")
    assert leader.sum("gpurota_preemptions_total") == 1
    assert leader.sum("gpurota_stints_ended_total", ended_by="park") == 1
    assert leader.sum("gpurota_first_wait_seconds_count", **{"class": "debug"}) == 1
    assert leader.sum("gpurota_leader_round_seconds_count") > 0
    agent = wait_for_metric(cluster, "host0", 1, "gpurota_agent_jobs", state="parked")
    assert agent.sum("gpurota_agent_step_seconds_count", step="park") == 1
    assert agent.sum("gpurota_agent_parked_bytes") >= 16 << 20
    assert not agent.series("gpurota_gpu_job_info", hpc_job=filler)

    cluster.gpurota("cordon", "host0")
    cluster.cancel(debug)
    leader = wait_for_metric(cluster, "leader", 1, "gpurota_jobs_ended_total", state="cancelled")
    assert leader.sum("gpurota_gpus", use="closed") == 1
    assert leader.series("gpurota_host_state") == [({"host": "host0", "state": "cordoned"}, 1)]
    assert leader.sum("gpurota_first_wait_seconds_count") == 3

    cluster.inject("xid", 79)
    wait_for_metric(cluster, "host0", 1, "gpurota_gpu_ailments", gpu="0", source="xid-79")
    wait_for_metric(cluster, "leader", 1, "gpurota_host_ailments", host="host0", source="xid-79")

    before = url_of(cluster, "leader")
    cluster.kill("leader")
    wait_for_metric(cluster, "host0", 0, "gpurota_agent_has_leader")
    cluster.up()
    assert url_of(cluster, "leader") == before
    assert scrape(cluster, "leader").sum("gpurota_leader_active") == 1


def test_the_manual_lists_every_metric_and_alert_and_no_other(observed):
    cluster = observed(budgets=BUDGETS)
    hold_a_gpu(cluster)
    pages = [scrape(cluster, "leader"), wait_for_metric(cluster, "host0", 1, "gpurota_gpu_jobs")]
    rows = re.findall(r"^\| `(\w+)` \| (gauge|counter|histogram) \|([^|]*)\|", MANUAL, re.MULTILINE)
    served = pages[0].types() | pages[1].types()
    assert {name: kind for name, kind, _ in rows} == served
    for name, kind, listed in rows:
        for page in pages:
            for labels, _ in page.series(name + "_count" * (kind == "histogram")):
                assert set(labels) == set(re.findall(r"`(\w+)`", listed)), name
    rules = ALERTS.read_text()
    assert set(re.findall(r"alert: (\w+)", rules)) == set(
        re.findall(r"^\| `(Gpurota\w+)`", MANUAL, re.MULTILINE)
    )
    assert {name.removesuffix("_sum") for name in re.findall(r"gpurota_\w+", rules)} <= served.keys()


def test_the_job_map_names_each_gpus_holders_and_is_mended_at_a_start(observed):
    cluster = observed(gpus=2)
    assert job_map(cluster) == {"0": "", "1": ""}
    (cluster.root / "map/7").write_text("another agent's\n")
    sharing = ["--share-gpu", "--gpu-memory", "64M"]
    tenants = [hold_a_gpu(cluster, *sharing), hold_a_gpu(cluster, *sharing)]

    def expected(jobs):
        given = {job: cluster.show(job)["stints"][0]["gpus"] for job in jobs}
        files = ("".join(f"{job}\n" for job in jobs if uuid in given[job]) for uuid in cluster.gpus())
        return dict(zip("01", files, strict=True)) | {"7": "another agent's\n"}

    jobs = [*tenants, hold_a_gpu(cluster, *sharing)]
    assert job_map(cluster) == expected(jobs)
    assert max(text.count("\n") for text in job_map(cluster).values()) == 2
    assert (cluster.root / "map/0").stat().st_mode & 0o777 == 0o644
    cluster.cancel(jobs.pop())
    wait_until(lambda: job_map(cluster) == expected(jobs), lambda: job_map(cluster))

    cluster.kill("host0")
    (cluster.root / "map/0").write_text("999\n")
    (cluster.root / "map/1").unlink()
    cluster.up()
    assert job_map(cluster) == expected(jobs)


def test_a_job_map_that_cannot_be_written_stops_no_job_and_catches_up(make_cluster):
    cluster = make_cluster(start=False)
    cluster.root.chmod(0o1777)
    (cluster.root / "map").touch()
    cluster.start(agent=[f"--job-map-dir={cluster.root}/map"])
    job = hold_a_gpu(cluster)
    assert cluster.daemon_log("host0").count("the job map is out of date") == 1
    (cluster.root / "map").unlink()
    wait_until(lambda: job_map(cluster) == {"0": f"{job}\n"}, "the job map")
    assert not list(cluster.dir.glob("*/metrics")), "no port was asked for"


def status_of(url, headers=None):
    try:
        get(url, headers)
    except HTTPError as refusal:
        return refusal.code
    return 200


def test_a_token_is_needed_where_there_is_one(observed):
    cluster = observed(token=True)
    right = {"Authorization": f"Bearer {TOKEN}"}
    for daemon in ("leader", "host0"):
        url = url_of(cluster, daemon)
        assert status_of(url + "metrics") == 401
        assert status_of(url + "metrics", {"Authorization": f"Bearer {TOKEN}x"}) == 401
        assert status_of(url + "other", right) == 404
        assert scrape(cluster, daemon, right).sum("process_resident_memory_bytes") > 1 << 20

    (cluster.root / "token").write_text(TOKEN[::-1])
    for daemon in ("leader", "host0"):
        os.kill(cluster.pid(daemon), signal.SIGHUP)
        url = url_of(cluster, daemon) + "metrics"
        wait_until(lambda url=url: status_of(url, right) == 401, "a new token")
        scrape(cluster, daemon, {"Authorization": f"Bearer {TOKEN[::-1]}"})


@pytest.mark.parametrize("daemon", ["agent", "leader"])
def test_settings_that_would_show_the_metrics_to_everybody_are_refused(workspace, daemon):
    program = workspace.programs.prefix / f"bin/gpurota-{daemon}"

    def check(*words, expect):
        return workspace.execute(program, "--check-config", *words, expect=expect)

    assert "set metrics_token_file" in check("--metrics-listen=0.0.0.0", expect=2).stderr
    assert "not an address" in check("--metrics-listen=127.0.0.1:99999", expect=2).stderr
    words = [LISTEN, f"--metrics-token-file={workspace.root}/none", f"--state-dir={workspace.root}/state"]
    assert "metrics_token_file" in workspace.execute(program, *words, expect=2).stderr
    usual = {"agent": 7646, "leader": 7645}[daemon]
    assert f"127.0.0.1:{usual}" in check("--metrics-listen=localhost", expect=0).stdout


@pytest.fixture
def exporter():
    """Stands in for dcgm-exporter: it serves whatever is put in `text`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(self.server.text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.heavy
def test_a_real_prometheus_scrapes_both_daemons_and_answers_the_manuals_queries(observed, exporter):
    cluster = observed(token=True, gpus=2, budgets=BUDGETS)
    job = hold_a_gpu(cluster, "--min-runtime", "1h", "-J", TYPED)
    for daemon in ("leader", "host0"):
        (cluster.root / "page").write_text(scrape(cluster, daemon, {"Authorization": f"Bearer {TOKEN}"}).text)
        with (cluster.root / "page").open() as page:
            assert cluster.execute(find_program("promtool"), "check", "metrics", stdin=page).stderr == ""

    exporter.text = ""
    for index, uuid in enumerate(cluster.gpus()):
        mapped = "".join(f',hpc_job="{line}"' for line in job_map(cluster)[str(index)].split())
        busy = 90 if mapped else 0
        exporter.text += f'DCGM_FI_DEV_GPU_UTIL{{gpu="{index}",UUID="{uuid}"{mapped}}} {busy}\n'
    targets = {daemon: url_of(cluster, daemon) for daemon in ("leader", "host0")}
    targets["dcgm"] = f"http://127.0.0.1:{exporter.server_port}"
    prometheus = Prometheus(cluster, targets, cluster.root / "token")
    prometheus.query("sum(up) == 3")
    ((labels, _),) = prometheus.query("gpurota_gpu_job_info")
    assert (labels["hpc_job"], labels["name"]) == (job, TYPED_AS_SHOWN)

    queries = re.findall(r"```promql\n(.*?)```", MANUAL, re.DOTALL)
    assert [[value for _, value in prometheus.query(query)] for query in queries] == [[0.5], [90], [90]]
    assert prometheus.query(queries[1])[0][0] == {"account": "lab/a"}

    cluster.kill("host0", signal.SIGTERM)
    prometheus.query('ALERTS{alertname="GpurotaHostIsLost", host="host0"}')


def steady(value):
    return f"{value}x800"


ACCOUNT = '{account="a", leaf="true"}'
# For each alert: by how many minutes it fires, the series that make it fire, and the changes to them that
# must each keep it quiet. A point is a minute.
CASES = {
    "NoLeader": (3, {"leader_active": steady(0)}, [{'leader_active{instance="b"}': steady(1)}]),
    "LedgerFails": (
        2,
        {"leader_ledger_failures_total": "0 1x9"},
        [{"leader_ledger_failures_total": steady(1)}],
    ),
    "LeaderIsSlow": (25, {"leader_round_seconds_sum": "0+40x30"}, [{"leader_round_seconds_sum": "0+20x30"}]),
    "HostIsLost": (
        6,
        {'host_state{state="fenced"}': steady(1)},
        [{'host_state{state="fenced"}': "1x3 stale"}],
    ),
    "RepairNeedsPerson": (
        1,
        {'host_repairs{stage="needs_person"}': steady(1), 'host_repairs{stage="hook"}': steady(1)},
        [{'host_repairs{stage="needs_person"}': "stale"}],
    ),
    "DrainIsStuck": (
        541,
        {'host_state{state="draining"}': steady(1)},
        [{'host_state{state="draining"}': "_x60 1x500"}],
    ),
    "ManyGpusAreClosed": (
        31,
        {'gpus{use="closed"}': steady(3), 'gpus{use="free"}': steady(7)},
        [{'gpus{use="closed"}': steady(1)}],
    ),
    "GpusIdleWhileJobsWait": (
        61,
        {'gpus{use="free"}': steady(3), 'gpus{use="allocated"}': steady(7), "waiting_jobs": steady(1)},
        [{"waiting_jobs": steady(0)}, {'gpus{use="free"}': steady(2)}],
    ),
    "AccountIsUnderserved": (
        721,
        {
            f"account_owed_gpu_seconds{ACCOUNT}": steady(100000),
            f"account_delivered_gpu_seconds{ACCOUNT}": steady(50000),
            f"account_waiting_gpus{ACCOUNT}": steady(8),
        },
        [
            {f"account_owed_gpu_seconds{ACCOUNT}": steady(80000)},
            {f"account_delivered_gpu_seconds{ACCOUNT}": steady(90000)},
            {f"account_waiting_gpus{ACCOUNT}": steady(0)},
        ],
    ),
    "AgentHasNoLeader": (
        6,
        {'agent_has_leader{instance="a"}': steady(0), "leader_active": steady(1)},
        [{"leader_active": steady(0)}, {'agent_has_leader{instance="a"}': steady(1)}],
    ),
    "SuspensionsFail": (
        30,
        {
            'agent_step_failures_total{step="dump"}': "0+1x30",
            'agent_step_failures_total{step="launch"}': "0+1x30",
        },
        [{'agent_step_failures_total{step="dump"}': "0 2x30"}],
    ),
    "ImagesAreNotShared": (16, {"agent_unshared_jobs": steady(1)}, [{"agent_unshared_jobs": "0x5 1x20"}]),
    "OutsiderHoldsGpu": (61, {"gpu_outsiders": steady(1)}, [{"gpu_outsiders": steady(0)}]),
}


def rule_test(alert, minutes, series, fires):
    firing = f'count(ALERTS{{alertname="Gpurota{alert}", alertstate="firing"}})'
    return {
        "interval": "1m",
        "input_series": [{"series": f"gpurota_{name}", "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {
                "expr": firing,
                "eval_time": f"{minutes}m",
                "exp_samples": [{"labels": "{}", "value": 1}] * fires,
            }
        ],
    }


@pytest.mark.heavy
def test_each_alert_fires_when_it_should_and_only_then(workspace):
    assert {f"Gpurota{alert}" for alert in CASES} == set(re.findall(r"alert: (\w+)", ALERTS.read_text()))
    tests = []
    for alert, (minutes, series, cures) in CASES.items():
        tests.append(rule_test(alert, minutes, series, fires=True))
        tests += [rule_test(alert, minutes, series | cure, fires=False) for cure in cures]
    (workspace.work / "tests.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    workspace.execute(find_program("promtool"), "check", "rules", ALERTS)
    workspace.execute(find_program("promtool"), "test", "rules", "tests.yml")
