"""Hosts that join over the network: enrolment, certificates, finding the leader, and who may do what."""

import signal
import socket
import time
from pathlib import Path

import pytest
from harness import wire
from harness.federation import PORT
from harness.judge import assert_intact, occupy
from harness.support import OTHER_USER, USER, require, wait_until


def certificate(federation, host):
    return next(item for item in federation.json("cluster", "list")["items"] if item["host"] == host)


def test_enrolled_hosts_run_jobs_that_a_login_host_submits(make_federation):
    federation = make_federation()
    federation.add_host("login", gpus=0)
    federation.launch("login")
    federation.wait_for_hosts("login")
    federation.environment.update(federation.at("login"))
    jobs = {host: federation.burn("-w", host, steps=5, user=USER) for host in ("host0", "host1", "host2")}
    for host, job in jobs.items():
        assert_intact(federation, job, 5)
        assert federation.record(host).work(job=job)
    assert "step 5" in federation.gpurota("logs", jobs["host1"], user=USER).stdout
    ran = federation.gpurota("run", "--", "sh", "-c", "echo far away; exit 7", user=USER, expect=7)
    assert ran.stdout == "far away\n"
    listed = federation.json("cluster", "list")
    assert [(item["host"], item["state"]) for item in listed["items"]] == [
        (host, "valid") for host in ("host0", "host1", "host2", "login")
    ]
    assert listed["leaders"] == [f"{federation.address('head')}:{PORT}"]
    for secret in ("leader/authority.pem", "host0/identity"):
        assert (federation.dir / secret).stat().st_mode & 0o077 == 0


def test_a_login_host_is_not_told_that_its_driver_is_missing(make_federation):
    vendors = {file.read_text().strip() for file in Path("/sys/bus/pci/devices").glob("*/vendor")}
    require("0x10de" not in vendors, "this machine has a card of NVIDIA's, so it is no login host")
    federation = make_federation(hosts=0)
    federation.add_host("login", gpus=0)
    federation.launch("login")
    federation.wait_for_hosts("login")
    federation.environment.update(federation.at("login"))
    assert "This is a login host" in federation.gpurota("doctor", user=USER).stdout
    assert "serves as a login host" in federation.daemon_log("login")
    assert "warn" not in federation.daemon_log("login")
    again = federation.gpurota("cluster", "init", "--config", federation.config("leader"), expect=2)
    assert "would lock out every enrolled host" in again.stderr


@pytest.mark.parametrize(("web", "open_ports"), [({}, ["127.0.0.1:7644"]), ({"web_listen": "off"}, [])])
def test_nothing_listens_beyond_loopback_unless_that_is_configured(make_federation, web, open_ports):
    federation = make_federation(hosts=0, leader={"listen": [], **web})
    sockets = federation.execute(
        *federation.inside("head", "ss", "--no-header", "--listening", "--tcp", "--udp")
    )
    assert [line.split()[4] for line in sockets.stdout.splitlines()] == open_ports
    assert "listens on no port" in federation.gpurota("cluster", "token", expect=2).stderr


def test_a_token_enrols_only_whom_it_was_made_for(make_federation):
    federation = make_federation(hosts=0)
    federation.add_machine("new")
    federation.configure_agent("new")

    def refusal(token, *more):
        return federation.join("new", token, *more, expect=2).stderr

    token = federation.token()
    brand, secret, rest = token.split(".", 2)
    assert "not a whole token" in refusal(token[:50])
    assert "never issued" in refusal(f"{brand}.{'0' * len(secret)}.{rest}")
    assert "not of the cluster that made the token" in refusal(f"{brand}.{secret}.{'0' * 64}{rest[64:]}")
    assert "already has a host called head" in refusal(token, "--name", "head")
    assert "cannot look up" in refusal(token, "--leader", "head.invalid")
    assert "the token is for other" in refusal(federation.token("--host", "other"))
    assert "expired" in refusal(federation.token("--lifetime", "1ms"))
    assert not (federation.dir / "new/identity").exists()

    federation.restart("leader")
    federation.join("new", token)
    assert "used up" in refusal(token, "--name", "second")
    assert "already has a host called new" in refusal(federation.token())


def test_a_revoked_host_is_cut_off_at_once_and_can_be_enrolled_again(make_federation):
    federation = make_federation(hosts=1)
    job = occupy(federation)
    federation.gpurota("cluster", "revoke", "host0", "--reason", "stolen")
    assert federation.host("host0")["state"] == "unreachable"
    assert certificate(federation, "host0").items() >= {"state": "revoked", "reason": "stolen"}.items()
    federation.wait_for_line("host0", "the certificate of host0 is revoked")

    before = federation.daemon_log("leader").count("is closed: the certificate of host0 is revoked")
    federation.restart("leader")
    wait_until(
        lambda: (
            federation.daemon_log("leader").count("is closed: the certificate of host0 is revoked") > before
        ),
        "the next leader's refusal",
    )
    federation.join("host0", federation.token("--host", "host0"))
    assert len(federation.wait_for(job, "running")["stints"]) == 1


def test_certificates_renew_without_a_break_and_expire_if_they_do_not(make_federation):
    federation = make_federation(hosts=0, leader={"certificate_lifetime": "20s"})
    for name in ("awake", "asleep"):
        federation.add_host(name, gpus=0, agent={"without": ["cgroups", "namespaces"]})
        if name == "awake":
            federation.launch(name)
    first, unused = certificate(federation, "awake"), certificate(federation, "asleep")
    wait_until(lambda: time.time() > unused["expires"] + 1, "the end of the first certificates")
    assert certificate(federation, "awake")["serial"] != first["serial"]
    assert federation.daemon_log("awake").count("joined the leader") == 1
    federation.restart("awake")
    federation.wait_for_hosts("awake")

    federation.launch("asleep")
    federation.wait_for_line("asleep", "this host's certificate has expired")
    assert certificate(federation, "asleep")["state"] == "expired"


def test_both_ends_notice_silence_and_meet_again(make_federation):
    federation = make_federation(hosts=1, leader={"host_timeout": "3s"}, agent={"leader_timeout": "3s"})
    job = occupy(federation)
    federation.partition("host0")
    federation.wait_for_hosts("host0", state="unreachable")
    federation.wait_for_line("host0", "it was silent for 3s")
    # With no leases, only an operator's word moves its jobs.
    assert federation.state(job) == "unknown"
    federation.heal("host0")
    assert len(federation.wait_for(job, "running")["stints"]) == 1


def test_an_agent_leaves_a_silent_leader_for_one_that_answers(make_federation):
    federation = make_federation(hosts=0)
    federation.add_machine("spare")
    leaders = ["head.invalid:1", federation.address("spare"), federation.address("head")]
    federation.add_host("login", gpus=0, agent={"leaders": leaders, "leader_timeout": "1h"})
    federation.launch("login")
    federation.wait_for_hosts("login")

    federation.kill("leader", signal.SIGSTOP)
    federation.execute("cp", "-a", federation.dir / "leader", federation.dir / "second")
    # The copied log already says that login is ready.
    (federation.dir / "second/log").unlink()
    federation.configure_leader("second", "spare")
    federation.launch("second")
    federation.wait_for_line("second", "login is ready")
    assert certificate_through(federation, "login")["state"] == "valid"


def certificate_through(federation, host):
    return federation.json("cluster", "list", env=federation.at(host))["items"][0]


@pytest.fixture
def guarded(make_federation):
    """With the default of trusting no remote root, and OTHER_USER as an operator."""
    return make_federation(hosts=1, leader={"allow_remote_root": False, "operators": [str(OTHER_USER)]})


def test_root_of_a_host_has_no_power_beyond_that_host(guarded):
    job = guarded.submit("--", "sleep", 600, user=USER)
    remote = {"env": guarded.at("host0")}
    assert guarded.json("show", job, **remote)["id"] == job
    for command in (["submit", "--", "true"], ["cancel", job]):
        assert "not trusted as the cluster's root" in guarded.gpurota(*command, expect=2, **remote).stderr
    for user in (None, USER):
        for command in (["cluster", "token"], ["cluster", "revoke", "host0"]):
            assert "only an operator" in guarded.gpurota(*command, user=user, expect=2, **remote).stderr
    assert "only an operator" in guarded.gpurota("cordon", "head", expect=2, **remote).stderr
    guarded.gpurota("cordon", "host0", **remote)
    guarded.gpurota("cluster", "token", user=OTHER_USER, **remote)
    guarded.cancel(job, user=OTHER_USER, **remote)


def test_a_log_on_another_host_is_shown_only_to_its_owner_and_to_operators(guarded):
    guarded.add_host("login", gpus=0)
    guarded.launch("login")
    guarded.wait_for_hosts("login")
    login = {"env": guarded.at("login")}
    # The file's mode keeps an operator from simply opening it.
    job = guarded.submit("--", "echo", "private", user=USER, umask=0o077, **login)
    guarded.wait(job)
    for user in (USER, OTHER_USER):
        assert guarded.gpurota("logs", job, user=user, **login).stdout == "private\n"
    refused = guarded.gpurota("logs", job, user=OTHER_USER + 1, expect=2, **login)
    assert "private" not in refused.stdout
    assert "owner" in refused.stderr


def test_a_hosts_address_is_its_setting_or_the_one_that_reaches_the_leader(make_federation, messages):
    federation = make_federation(hosts=1)
    federation.add_host("login", gpus=0, agent={"address": "login-ib"})
    federation.launch("login")
    federation.wait_for_hosts("login")
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(str(federation.socket("head")))
        wire.send(agent, messages.Request(version=1, list_hosts={}))
        hosts = wire.receive(agent, messages.Response).hosts.hosts
    assert {host.info.name: host.info.address for host in hosts} == {
        "head": socket.gethostname(),
        "host0": federation.address("host0"),
        "login": "login-ib",
    }
