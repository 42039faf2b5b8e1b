"""The commands as clients, against a scripted agent: for moments that a real one cannot be held in."""

import signal
import socketserver
import threading
from contextlib import suppress

import pytest
from harness import wire
from harness.support import wait_until

HANG_UP, SILENCE = object(), object()


class ScriptedAgent(socketserver.ThreadingUnixStreamServer):
    """Gives `answers` in order. One may be a function, called when its turn comes."""

    daemon_threads = True

    def __init__(self, path, messages):
        super().__init__(path, None)
        self.messages = messages
        self.answers = []
        self.requests = []

    def finish_request(self, request, _):
        with suppress(EOFError, ConnectionError):
            while True:
                self.requests.append(wire.receive(request, self.messages.Request))
                answer = self.answers.pop(0)
                answer = answer() if callable(answer) else answer
                if answer is HANG_UP:
                    return
                if answer is not SILENCE:
                    wire.send(request, self.messages.Response(**answer))

    def kinds(self):
        return [request.WhichOneof("kind") for request in self.requests]


@pytest.fixture
def agent(workspace, messages):
    with ScriptedAgent(workspace.environment["GPUROTA_SOCKET"], messages) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def job(state="PENDING", id=7, **fields):
    return {"id": id, "state": f"STATE_{state}", **fields}


def failure(kind, message=b"the leader is away"):
    return {"failure": {"kind": kind, "message": message}}


def test_a_submit_whose_answer_was_lost_is_sent_again_with_the_same_token(workspace, agent):
    accepted = {"submitted": {"job": job(), "notes": [b"a hint"]}}
    agent.answers += [HANG_UP, failure("UNAVAILABLE"), accepted, accepted]
    result = workspace.gpurota("submit", "--parsable", "--", "true")
    assert (result.stdout, result.stderr) == ("7\n", "gpurota: a hint\n")
    workspace.gpurota("submit", "--", "true")
    first, second, third, other = (request.submit.token for request in agent.requests)
    assert first == second == third != other


@pytest.mark.parametrize("command", ["wait", "cancel", "suspend", "resume"])
def test_a_request_rides_through_the_loss_of_the_agent_and_of_the_leader(workspace, agent, command):
    agent.answers += [HANG_UP, failure("UNAVAILABLE"), {"job": job("COMPLETED", exit_code=0)}]
    assert workspace.json(command, 7)["state"] == "completed"
    assert agent.kinds() == [command] * 3


@pytest.mark.parametrize(("kind", "code"), [("REFUSED", 2), ("INTERNAL", 125)])
def test_a_failure_is_one_line_and_its_exit_code(workspace, agent, kind, code):
    agent.answers.append(failure(kind, b"no\nway"))
    result = workspace.gpurota("show", 7, expect=code)
    assert (result.stdout, result.stderr) == ("", "gpurota: no\\nway\n")


def test_an_answer_of_another_kind_is_not_taken_for_an_empty_one(workspace, agent):
    agent.answers.append({"hosts": {}})
    assert "unknown kind" in workspace.gpurota("queue", expect=125).stderr


def test_queue_gathers_every_page(workspace, agent):
    agent.answers += [
        {"jobs": {"jobs": [job(id=1), job(id=4)], "more": True}},
        {"jobs": {"jobs": [job(id=9)]}},
    ]
    assert [item["id"] for item in workspace.json("queue")["items"]] == ["1", "4", "9"]
    assert [request.list_jobs.after for request in agent.requests] == [0, 4]


def test_what_a_user_typed_cannot_forge_a_row_or_steer_a_terminal(workspace, agent):
    name = b"a\n8 forged\x1b[2J\xff"
    view = job(spec={"name": name, "argv": [name], "directory": name}, reason=name)
    agent.answers += [{"jobs": {"jobs": [view]}}, {"job": view}, {"job": view}]
    table, details = workspace.gpurota("queue").stdout, workspace.gpurota("show", 7).stdout
    assert len(table.splitlines()) == 2
    for text in table, details:
        assert r"a\n8 forged\x1b[2J\xff" in text and "\x1b" not in text
    assert workspace.json("show", 7)["name"] == "a\n8 forged\x1b[2J\ufffd"


def test_show_names_what_stands_in_the_way_of_a_rung(workspace, agent):
    cause = "pid 7 (python) has an io_uring open"
    agent.answers += [{"job": job(obstacles=[{"rung": "STATE_STORED", "cause": cause.encode()}])}] * 2
    assert f"cannot be stored: {cause}" in workspace.gpurota("show", 7).stdout
    assert workspace.json("show", 7)["obstacles"] == [{"rung": "stored", "cause": cause}]


def test_run_shows_only_its_own_output_even_if_that_came_before_the_answer(workspace, agent):
    log = workspace.work / "gpurota-7.out"
    log.write_text("from an earlier cluster\n")

    def start_then_answer():
        with log.open("a") as file:
            file.write("first words\n")
        return {"submitted": {"job": job(spec={"output": bytes(log)})}}

    agent.answers += [start_then_answer, {"job": job("FAILED", exit_code=3)}]
    assert workspace.gpurota("run", "true", expect=3).stdout == "first words\n"


def test_a_second_interrupt_leaves_a_job_that_is_slow_to_be_cancelled(workspace, agent):
    agent.answers += [{"submitted": {"job": job()}}] + [SILENCE] * 3
    run = workspace.start_gpurota("run", "true")
    for kind in "wait", "cancel":
        wait_until(lambda kind=kind: kind in agent.kinds(), f"a {kind} request")
        run.send_signal(signal.SIGINT)
    workspace.finish(run, expect=130)


def test_output_that_cannot_be_written_is_a_failure(workspace, agent):
    agent.answers.append({"jobs": {}})
    with open("/dev/full", "w") as full:
        assert "standard output" in workspace.gpurota("queue", stdout=full, expect=125).stderr
