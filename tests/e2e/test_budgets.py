"""Budgets, and the commands that show what they did: budgets, share, why, history and submit --dry-run."""

import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest
from harness.judge import lasting_burn, let_finish
from harness.support import OTHER_USER, USER, wait_until

THREE_TO_ONE = """
[accounts."big"]
share = 3
why = "Flagship models"

[accounts."small"]
share = 1
"""

MANAGED = f"""
[accounts."lab"]
share = 1
managers = ["{USER}"]

[accounts."lab/train"]
share = 2
users = ["{OTHER_USER}"]

[accounts."ops"]
share = 5
users = ["nobody-here"]
"""

FOREVER = ("--", "sleep", 600)


def write(space, text, name="new.toml"):
    (space.work / name).write_bytes(text.encode())
    return name


def shares(cluster):
    return {item["account"]: item for item in cluster.json("share")["items"]}


def dry_run(cluster, *arguments, **options):
    return json.loads(cluster.gpurota("submit", "--dry-run", "--json", *arguments, "true", **options).stdout)


def refusal(space, *arguments, **options):
    result = space.gpurota(*arguments, expect=2, **options)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    return result.stderr


def test_check_needs_no_cluster_and_reads_a_file_as_people_save_it(workspace):
    clean = workspace.json("budgets", "check", write(workspace, THREE_TO_ONE))
    assert [(item["account"], item["share"]) for item in clean["items"]] == [("big", 3), ("small", 1)]
    assert clean["changes"] is None
    saved = "\ufeff" + THREE_TO_ONE.replace("share", "Share").replace("\n", "\r\n\r\n")
    assert workspace.json("budgets", "check", write(workspace, saved)) == clean

    wrong = write(workspace, THREE_TO_ONE.replace("why", "wyh"))
    assert "new.toml:4: unknown key 'wyh'" in refusal(workspace, "budgets", "check", wrong)
    assert "absent.toml" in refusal(workspace, "budgets", "check", "absent.toml")


def test_up_refuses_a_wrong_file_and_starts_with_the_mended_one(make_cluster):
    cluster = make_cluster(start=False)
    file = write(cluster, THREE_TO_ONE.replace("3", "-3"))
    up = ("up", "--dir", cluster.dir, "--detach", "--simulated", "--budgets", file)
    assert "new.toml:3: share" in refusal(cluster, *up)
    write(cluster, THREE_TO_ONE)
    cluster.gpurota(*up)
    assert shares(cluster)["big"]["entitlement"] == 0.75


def test_a_change_is_shown_applied_logged_and_kept(make_cluster):
    cluster = make_cluster(budgets=THREE_TO_ONE)
    shown = cluster.gpurota("budgets", "show").stdout
    assert (
        cluster.gpurota("budgets", "apply", write(cluster, shown)).stdout
        == "nothing differs from revision 1\n"
    )

    file = write(cluster, shown.replace("share = 3", "share = 9"))
    assert "~ big: share = 3 -> 9\n" in cluster.gpurota("budgets", "check", file).stdout
    assert shares(cluster)["big"]["entitlement"] == 0.75
    applied = cluster.gpurota("budgets", "apply", "-m", "launch\x1b[2J", file)
    assert applied.stdout == "~ big: share = 3 -> 9\napplied as revision 2\n"

    stale = write(cluster, shown.replace("share = 1", "share = 2"))
    assert "is stale" in refusal(cluster, "budgets", "apply", stale)
    assert "new.toml:1: not valid TOML" in refusal(cluster, "budgets", "apply", write(cluster, "share 4"))

    cluster.restart("leader")
    assert shares(cluster)["big"]["entitlement"] == pytest.approx(0.9)
    assert cluster.gpurota("budgets", "show", "--revision", 1).stdout == shown
    assert "launch\\x1b[2J\n~ big: share = 3 -> 9\n" in cluster.gpurota("budgets", "log").stdout
    log = cluster.json("budgets", "log")["items"]
    assert [entry["revision"] for entry in log] == [1, 2]
    assert log[1]["changes"] == [{"account": "big", "key": "share", "before": "3", "after": "9"}]


def test_managers_change_their_own_subtree_and_members_use_their_own_account(make_cluster):
    cluster = make_cluster(budgets=MANAGED)
    below = write(cluster, MANAGED.replace("share = 2", "share = 3"), "below.toml")
    beside = write(cluster, MANAGED.replace("share = 5", "share = 0"), "beside.toml")
    assert "manages no account" in refusal(cluster, "budgets", "apply", below, user=OTHER_USER)
    assert "only what is below lab" in refusal(cluster, "budgets", "apply", beside, user=USER)
    assert cluster.json("budgets", "apply", below, user=USER)["uid"] == USER

    assert "not a member" in refusal(cluster, "submit", "-A", "lab/train", "--", "true", user=USER)
    assert dry_run(cluster, user=OTHER_USER)["account"] == "lab/train"


def test_why_and_a_dry_run_name_the_window_in_the_way(make_cluster):
    cluster = make_cluster(budgets=THREE_TO_ONE)
    holder = cluster.submit("-A", "small", "--min-runtime", "1h", *FOREVER)
    began = cluster.wait_for(holder, "running")["stints"][0]["began"]

    job = ("-A", "big", "--min-runtime", "30m", "-t", "2h", "--deadline", "90m")
    preview = dry_run(cluster, *job)
    assert (preview["window_cost_gpu_hours"], preview["limit_cost_gpu_hours"]) == (0.5, 2)
    assert preview["expected_start"] == pytest.approx(began + 3600, abs=30)
    assert len(cluster.queue()) == 1

    waiter = cluster.submit(*job, *FOREVER)
    why = cluster.json("why", waiter)
    assert (why["stage"], why["deadline_at_risk"]) == ("placement", True)
    assert [blocker["id"] for blocker in why["blockers"]] == [holder]
    assert why["earliest_start"] == pytest.approx(began + 3600, abs=30)
    assert f"job {holder} of small: 1 GPU on host0, protected for" in cluster.gpurota("why", waiter).stdout
    assert "Flagship models" in cluster.gpurota("share").stdout

    cluster.suspend(waiter)
    assert cluster.json("why", waiter)["stage"] == "held"
    cluster.cancel(waiter)
    assert cluster.json("why", waiter)["stage"] == "ended"
    assert "no job 99" in refusal(cluster, "why", 99)


def test_past_its_cap_an_account_keeps_its_window_and_then_runs_unallocated(make_cluster):
    one_second = 1 / 3600
    cluster = make_cluster(budgets=f"{THREE_TO_ONE}cap_gpu_hours = {one_second}\n")
    capped = cluster.burn("-A", "small", "--min-runtime", "2s", steps=100_000)
    cluster.wait_for(capped, "running")
    cluster.wait(cluster.submit("-A", "big", "--min-runtime", "1m", "--", "true"))
    job = cluster.wait_for(capped, lambda view: len(view["stints"]) == 2)
    assert job["stints"][0]["ran_s"] >= 2
    assert (job["allocated"], job["stints"][1]["window_s"]) == (False, 0)
    assert not shares(cluster)["small"]["funded"]

    cluster.wait_for_progress(capped, 50)
    cluster.cancel(capped)
    (ended,) = cluster.json("history", "-A", "small")["items"]
    assert 2 <= ended["charged_gpu_seconds"] <= job["stints"][0]["held_s"] + 1e-6 < ended["gpu_seconds"]


def test_usage_is_charged_once_through_kills_and_a_shutdown(make_cluster):
    cluster = make_cluster(budgets=THREE_TO_ONE)
    lasting_burn(cluster, "-A", "big", "--min-runtime", "1h")
    last = cluster.submit("-A", "big", "--min-runtime", "1h", *FOREVER)
    cluster.restart("leader", "host0")
    let_finish(cluster)
    cluster.wait_for(last, "running")
    cluster.kill("leader")
    cluster.down()
    cluster.up()
    cluster.wait(last, expect=130)
    cluster.restart("leader")

    history = cluster.json("history")["items"]
    assert [job["state"] for job in history] == ["completed", "cancelled"]
    held = sum(stint["held_s"] for job in history for stint in job["stints"])
    assert held >= sum(entry.end - entry.start for entry in cluster.record().work())
    assert sum(job["charged_gpu_seconds"] for job in history) == pytest.approx(held, abs=1e-3)
    assert shares(cluster)["big"]["used_gpu_hours"] * 3600 == pytest.approx(held, abs=1e-3)


def test_a_submission_outlasts_a_failing_ledger_and_makes_one_job(cluster):
    def change_ledger(statement):
        with closing(sqlite3.connect(cluster.dir / "leader/ledger.sqlite", timeout=60)) as ledger:
            ledger.execute(statement)

    change_ledger("CREATE TRIGGER full BEFORE INSERT ON jobs BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
    submission = cluster.start_gpurota("submit", "--parsable", "--", "true")
    cluster.wait_for_line("leader", "disk is full")
    change_ledger("DROP TRIGGER full")
    assert cluster.finish(submission).stdout == "1\n"
    cluster.wait(1)
    assert len(cluster.json("history")["items"]) == 1


def test_a_second_leader_is_refused(cluster):
    leader = cluster.programs.prefix / "bin/gpurota-leader"
    second = cluster.execute(leader, "--state-dir", cluster.dir / "leader", expect=125)
    assert "another leader is running" in second.stderr
    assert cluster.host()["state"] == "ready"


def test_history_keeps_typed_text_as_text_and_can_be_replayed(make_cluster):
    cluster = make_cluster(budgets=THREE_TO_ONE)
    names = {
        '=HYPERLINK("x")': '\'=HYPERLINK("x")',
        'a,b;"c"\n\x1b[31m': 'a,b;"c"\\n\\x1b[31m',
        "caf\u00e9": "caf\u00e9",
    }
    for name in names:
        cluster.wait(cluster.submit("-A", "big", "-J", name, "--min-runtime", "1m", "--", "sleep", 0.2))
    holder = cluster.submit("-A", "small", "--min-runtime", "1m", *FOREVER)
    cluster.wait_for(holder, "running")
    cluster.cancel(cluster.submit("-A", "small", *FOREVER))
    cluster.cancel(holder)

    text = cluster.gpurota("history", "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["name"] for row in rows[:3]] == list(names.values())
    assert [(row["state"], row["exit_code"]) for row in rows[2:4]] == [
        ("completed", "0"),
        ("cancelled", "130"),
    ]
    assert float(rows[0]["duration_s"]) == pytest.approx(cluster.show(1)["ran_s"], abs=1e-3)
    assert (rows[4]["began_s"], rows[4]["duration_s"]) == ("", "0.000")
    assert "\x1b" not in cluster.gpurota("history").stdout
    assert [job["name"] for job in cluster.json("history", "-A", "BIG")["items"]] == list(names)

    other = write(cluster, THREE_TO_ONE.replace("3", "1"))
    history = write(cluster, text, "history.csv")
    simulate = ["simulate", "--history", history, "--budgets", other, "--hosts", 1, "--gpus", 1]
    assert "would overwrite" in cluster.gpurota(*simulate, "--stints", history, expect=2).stderr
    replay = cluster.json(*simulate)
    assert replay["finished"] == replay["jobs"] >= 4
    big = next(account for account in replay["accounts"] if account["account"] == "big")
    assert (big["jobs"], big["entitlement"]) == (3, 0.5)


def test_two_busy_accounts_get_gpu_time_in_proportion_to_their_shares(make_cluster):
    cluster = make_cluster(budgets=THREE_TO_ONE, gpus=2)
    accounts = {}
    for account in ("small", "big") * 3:
        accounts[cluster.burn("-A", account, "--min-runtime", "1s", steps=100_000, step_ms=50)] = account

    def busy_seconds():
        seconds = dict.fromkeys(accounts.values(), 0.0)
        for entry in cluster.record().work():
            seconds[accounts[entry.job]] += entry.end - entry.start
        return seconds if sum(seconds.values()) >= 40 else None

    seconds = wait_until(busy_seconds, "40 GPU-seconds of work", timeout=600)
    print(f"simulated GPU-seconds: {seconds}")
    assert 100 * seconds["big"] / sum(seconds.values()) == pytest.approx(75, abs=5)
    assert not cluster.record().overlaps()
