"""The leader's HTTP port: the JSON API, and who may read it."""

import json
import os
import signal
import socket
import tomllib
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from conftest import CLUSTERS
from harness.postgres import SharedFederation
from harness.support import PATIENCE, wait_until

TOKEN = "0123456789abcdef0123"


def address_of(cluster):
    url = urlsplit(cluster.web_url())
    return url.hostname, url.port


def fetch(cluster, path, method="GET", **headers):
    """The response, with its `body`."""
    with closing(HTTPConnection(*address_of(cluster), timeout=PATIENCE)) as connection:
        connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
        response = connection.getresponse()
        response.body = response.read()
        return response


def api(cluster, route, status=200, **headers):
    response = fetch(cluster, f"/api/v1/{route}", **headers)
    assert (response.status, response.headers["Content-Type"]) == (status, "application/json"), response.body
    return json.loads(response.body)


def shape(value):
    """The value with its fractions, which move with the time, left out."""
    if isinstance(value, dict):
        return {name: shape(member) for name, member in value.items() if name != "now"}
    if isinstance(value, list):
        return [shape(item) for item in value]
    return float if isinstance(value, float) else value


def whole_queue(cluster):
    page = api(cluster, "queue")
    items = page["items"]
    while page["next"]:
        page = api(cluster, f"queue?after={page['next']}")
        items += page["items"]
    return items


def write_token(path, text=TOKEN, mode=0o600):
    path.write_text(text + "\n")
    path.chmod(mode)
    return path


def hang_up(cluster):
    before = len(cluster.daemon_log("leader"))
    os.kill(cluster.pid("leader"), signal.SIGHUP)
    cluster.wait_for_line("leader", "read again", after=before)


def test_the_routes_give_what_the_commands_give(cluster):
    name = "<script>\"'\\é</script>"
    ended = cluster.submit("-J", name, "--", "sh", "-c", "echo $SECRET", env={"SECRET": "hunter2"})
    cluster.wait(ended)
    running = cluster.submit("--min-runtime", "1h", "--", "sleep", 600, env={"SECRET": "hunter2"})
    cluster.wait_for(running, lambda view: view["state"] == "running" and view["busy_s"] is not None)
    waiting = cluster.submit("--", "true")
    array = cluster.submit("--array", "0-1", "--", "true")
    cluster.cancel(array)
    drain = cluster.json("cordon", "host0", "--reason", name)["items"]

    for job in (ended, running, waiting, array):
        answer = api(cluster, f"jobs/{job}")
        assert "hunter2" not in json.dumps(answer)
        why = answer.pop("why")
        assert (why.keys(), why["stage"]) == ((told := cluster.json("why", job)).keys(), told["stage"])
        assert shape(answer) == shape(cluster.show(job))
    assert api(cluster, f"jobs/{ended}").items() >= {**cluster.show(ended), "name": name}.items()
    queue = whole_queue(cluster)
    assert [job.pop("why")["id"] for job in queue] == [running, waiting]
    assert shape(queue) == shape(cluster.queue())
    for route in ("share", "goodput"):
        assert shape(api(cluster, route)) == shape(cluster.json(route))
    hosts = api(cluster, "hosts")
    assert shape(hosts["items"]) == shape(cluster.hosts())
    assert (hosts["drains"], hosts["repairs"]) == (drain, cluster.json("repairs")["items"])
    assert api(cluster, "cluster")["gpus"] == {"total": 1, "held": 1, "free": 0, "closed": 0}

    url = cluster.web_url()
    cluster.restart("leader")
    assert cluster.web_url() == url
    (row,) = api(cluster, "timeline?last=3600&width=4000")["items"]
    assert running in [stint["job"] for stint in row["stints"]]
    assert len(row["stints"]) + sum(entry[4] for entry in row["merged"]) == 2
    assert [closure["reason"] for closure in row["closures"]] == [name]


def test_up_gives_the_address_of_a_port_that_only_reads_and_only_for_loopback(cluster):
    assert cluster.web_url().startswith("http://127.0.0.1:")
    assert f"the web page is at {cluster.web_url()}" in cluster.up().stderr
    said = json.loads(cluster.up("--json").stdout)
    assert said == {"socket": str(cluster.socket()), "web": cluster.web_url()}

    page = fetch(cluster, "/")
    assert page.headers["Content-Type"].startswith("text/html")
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert fetch(cluster, "/", If_None_Match=page.headers["ETag"]).status == 304
    assert fetch(cluster, "/", Host="site.example").status == 403
    assert "localhost" in api(cluster, "cluster", 403, Host="site.example")["error"]
    assert fetch(cluster, "/api/v1/jobs/1", "DELETE").status == 405
    assert fetch(cluster, "/../ledger.sqlite").status == 404
    assert fetch(cluster, "/", Padding="a" * 20000).status == 431
    assert "limit" in api(cluster, "queue?limit=0", 400)["error"]
    assert api(cluster, "jobs/7", 404) == {"error": "there is no job 7"}

    with ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection(address_of(cluster))).sendall(b"GET /")
        assert api(cluster, "cluster")["hosts"] == {"total": 1, "ready": 1}
        cluster.wait(cluster.submit("--", "true"))


def test_a_token_guards_the_api_and_sighup_changes_it(make_cluster):
    cluster = make_cluster(start=False)
    path = write_token(cluster.root / "token")
    cluster.start(f"--leader-option=--web-token-file={path}", "--leader-option=--web-label=lab")
    assert api(cluster, "cluster", Authorization=f"Bearer {TOKEN}", Host="head.example")["label"] == "lab"
    api(cluster, "cluster", 401)
    api(cluster, "cluster", 401, Authorization=f"Bearer {TOKEN[:-1]}")
    api(cluster, f"cluster?token={TOKEN}", 401)
    assert fetch(cluster, "/").status == 200

    for text in (TOKEN[::-1], "short"):
        write_token(path, text)
        hang_up(cluster)
        api(cluster, "cluster", 401, Authorization=f"Bearer {TOKEN}")
        api(cluster, "cluster", Authorization=f"Bearer {TOKEN[::-1]}")
    assert "token stays as it was" in cluster.daemon_log("leader")
    assert TOKEN not in cluster.daemon_log("leader")


def test_the_leader_does_not_start_with_the_page_open_to_all(workspace):
    def leader(*flags, expect=2):
        state = workspace.root / "state"
        return workspace.execute("gpurota-leader", "--state-dir", state, *flags, expect=expect)

    assert tomllib.loads(leader("--check-config", expect=0).stdout)["web_listen"] == "127.0.0.1:7644"
    for address in ("0.0.0.0:0", "[::]:0"):
        assert "web_token_file must be set" in leader("--web-listen", address, "--check-config").stderr
    assert "not an address in numbers" in leader("--web-listen", "head", "--check-config").stderr
    flags = ["--web-listen", "127.0.0.1:0", "--web-token-file", workspace.root / "token"]
    assert "No such file" in leader(*flags).stderr
    write_token(workspace.root / "token", mode=0o644)
    assert "open to every user" in leader(*flags).stderr
    assert not (workspace.root / "state").exists()


@pytest.mark.parametrize("port", ["taken", "off"])
def test_jobs_run_without_the_page(make_cluster, port):
    cluster = make_cluster(start=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "off" if port == "off" else f"127.0.0.1:{taken.getsockname()[1]}"
        up = cluster.start("--json", f"--leader-option=--web-listen={address}")
        assert json.loads(up.stdout)["web"] is None
        cluster.wait(cluster.submit("--", "true"))
    if port == "taken":
        assert "Address already in use" in cluster.daemon_log("leader")
        wait_until((cluster.dir / "leader/web").exists, "the page, once its port is free")
        assert api(cluster, "jobs/1")["state"] == "completed"


@pytest.mark.heavy
def test_another_host_needs_the_token_and_a_standby_has_no_answers_until_it_leads(programs, request):
    with SharedFederation(programs) as cluster:
        request.node.stash.setdefault(CLUSTERS, []).append(cluster)
        settings = {"web_listen": "0.0.0.0", "web_token_file": write_token(cluster.root / "token")}
        cluster.start(hosts=1, leader=settings)
        cluster.launch("standby")
        cluster.wait_for_line("standby", "leads")
        cluster.wait(cluster.submit("--", "true"))

        def ask(machine, path, token=TOKEN):
            with closing(HTTPConnection(machine)) as connection:
                connection.sock = cluster.connect("host0", machine, 7644)
                connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
                response = connection.getresponse()
                return response.status, response.read().decode()

        assert ask("head", "/api/v1/cluster", token="none")[0] == 401
        assert ask("head", "/api/v1/cluster")[0] == ask("second", "/")[0] == 200
        status, body = ask("second", "/api/v1/cluster")
        assert status == 503 and "standby" in body
        cluster.kill("leader")
        wait_until(lambda: ask("second", "/api/v1/cluster")[0] == 200, "the standby's first answer")
        rows = json.loads(ask("second", "/api/v1/timeline")[1])["items"]
        assert sum(len(row["stints"]) + len(row["merged"]) for row in rows) == 1
