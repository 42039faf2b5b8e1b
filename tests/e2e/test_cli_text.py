"""What reaches a terminal or a spreadsheet: colour for states, and nothing that a user typed as an order."""

import csv
import io
import os
import pty
import re
import shutil
import socketserver
import threading
from contextlib import suppress

import pytest
from harness import wire
from harness.commands import read_help
from harness.support import ROOT
from test_cli_client import agent, job  # noqa: F401

TYPED = "=typed\x1b[2J\x9b1m\u202e\r\x07"
# A log is printed as the job wrote it. The others work on this machine itself, with no cluster.
EXEMPT = {"logs", "selftest", "simulate", "up"}


def on_a_terminal(space, *arguments, env):
    terminal, inner = pty.openpty()
    space.gpurota(*arguments, stdout=inner, env=env)
    os.close(inner)
    shown = b""
    with suppress(OSError), open(terminal, "rb", buffering=0) as screen:
        while piece := screen.read(4096):
            shown += piece
    return shown.decode().replace("\r\n", "\n")


def test_only_states_have_colour_and_only_on_a_terminal_that_wants_it(workspace, agent):  # noqa: F811
    jobs = [job("RUNNING", 1, spec={"name": b"failed"}), job("PARKED", 2), job("PENDING", 3)]
    agent.answers += [{"jobs": {"jobs": jobs}}] * 5 + [{"job": job("FAILED")}]
    xterm = {"TERM": "xterm"}
    plain = workspace.gpurota("queue", env=xterm).stdout
    assert "\x1b" not in plain
    painted = plain.replace("running", "\x1b[32mrunning\x1b[0m").replace("parked", "\x1b[33mparked\x1b[0m")
    assert on_a_terminal(workspace, "queue", env=xterm) == painted != plain
    assert on_a_terminal(workspace, "queue", env={**xterm, "NO_COLOR": "1"}) == plain
    assert on_a_terminal(workspace, "queue", env={"TERM": "dumb"}) == plain
    assert "\x1b" not in on_a_terminal(workspace, "queue", "--json", env=xterm)
    assert "\x1b[31mfailed\x1b[0m" in on_a_terminal(workspace, "show", 7, env=xterm)


def fill(message, within=()):
    """Puts TYPED in every text of `message`, however deep. Every job has failed, so nothing waits for one."""
    within = (*within, message.DESCRIPTOR)
    for field in message.DESCRIPTOR.fields:
        repeated, value = field.label == field.LABEL_REPEATED, getattr(message, field.name)
        if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
            text = TYPED if field.type == field.TYPE_STRING else TYPED.encode()
            value.append(text) if repeated else setattr(message, field.name, text)
        elif field.enum_type and field.enum_type.name == "JobState" and not repeated:
            setattr(message, field.name, field.enum_type.values_by_name["STATE_FAILED"].number)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            if all(part.type == field.TYPE_STRING for part in field.message_type.fields):
                value[TYPED] = TYPED
        elif field.message_type and within.count(field.message_type) == 0:
            fill(value.add() if repeated else value, within)
    message.SetInParent()


class EchoingAgent(socketserver.ThreadingUnixStreamServer):
    """Answers with TYPED in every text. It learns which kind of answer a request wants by trying each."""

    daemon_threads = True

    def __init__(self, path, messages):
        super().__init__(path, None)
        self.messages = messages
        self.answers = []
        for field in messages.Response.DESCRIPTOR.fields:
            if field.name != "failure":
                self.answers.append(messages.Response())
                fill(getattr(self.answers[-1], field.name))
        self.guesses = {}
        self.asked = []

    def finish_request(self, request, _):
        with suppress(EOFError, ConnectionError):
            while True:
                kind = wire.receive(request, self.messages.Request).WhichOneof("kind")
                self.asked.append(kind)
                answer = self.answers[self.guesses.setdefault(kind, 0) % len(self.answers)]
                if len(self.asked) > 4:
                    # A command that watches would ask for ever.
                    answer = self.messages.Response(failure={"message": TYPED.encode()})
                wire.send(request, answer)

    def output_of(self, space, words):
        for _ in range(4 * len(self.answers)):
            self.asked = []
            done = space.gpurota(*words, expect=None, text=False, errors=None)
            if b"unknown kind" not in done.stdout + done.stderr:
                assert done.returncode >= 0, words
                return (done.stdout + done.stderr).decode()
            self.guesses[self.asked[-1]] += 1
        raise AssertionError(f"no kind of answer suits {words}")


@pytest.fixture
def echoing_agent(workspace, messages):
    with EchoingAgent(workspace.environment["GPUROTA_SOCKET"], messages) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_no_command_lets_typed_text_steer_the_terminal(workspace, echoing_agent):
    shutil.copy(ROOT / "examples/small-lab/budgets.toml", workspace.work)
    shown_by = set()
    for name, command in read_help(workspace).items():
        if name in EXEMPT or "--json" not in command.flags:
            continue
        for example in command.own_examples():
            words = [word for word in example if word != "--json"]
            for form in (words, [*command.name, "--json", *words[len(command.name) :]]):
                text = echoing_agent.output_of(workspace, form)
                assert re.findall("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text) == [], (form, text)
                if "=typed" in text and form is words:
                    shown_by.add(name)
    assert {"queue", "show", "why", "hosts", "history", "share", "budgets show", "drain"} <= shown_by


def test_no_cell_of_the_history_is_a_formula(workspace, echoing_agent):
    (row,) = csv.DictReader(io.StringIO(echoing_agent.output_of(workspace, ["history", "--csv"])))
    assert all(row[column].startswith("'=typed") for column in ("name", "user", "account", "gpu_type"))
    assert [cell for cell in row.values() if cell.startswith(("=", "+", "@"))] == []


def test_no_name_in_a_simulations_stints_is_a_formula(workspace):
    (workspace.work / "budgets.toml").write_text('version = 1\n[accounts."a"]\nshare = 1\n')
    (workspace.work / "history.csv").write_text(
        "job,submit_s,account,user,class,gpus,min_runtime_s,duration_s,suspend_s,resume_s\n"
        '"=SUM(1,2)\x1b[2J",0,a,u,batch,1,60,50,1,1\n'
    )
    replay = "simulate --history history.csv --budgets budgets.toml --hosts 1 --gpus 1 --stints stints.csv"
    workspace.gpurota(*replay.split())
    with (workspace.work / "stints.csv").open() as stints:
        assert [row["job"] for row in csv.DictReader(stints)] == ["'=SUM(1,2)\\x1b[2J"]
