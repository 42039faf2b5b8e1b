"""The agent's configuration file and its flags."""

import re
import tomllib

import pytest
from harness.support import ROOT


@pytest.fixture
def check(workspace):
    """`check(text, FLAG...)`: runs --check-config on a file that holds the text."""

    def run(text, *flags, expect=0):
        path = workspace.root / "agent.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        agent = workspace.programs.prefix / "bin/gpurota-agent"
        result = workspace.execute(agent, "--config", path, "--check-config", *flags, expect=expect)
        return tomllib.loads(result.stdout) if expect == 0 else result.stderr

    return run


EVERY_KEY = """\
version = 1
state_dir = "/srv/agent"
name = "gpu \\"1\\""
socket = "/run/a.sock"
leader = "/run/l.sock"
allow_root = true
mode = "observe"
outsiders = "deny"
adopt = false
slice = "2.5ms"
device_dir = "/srv/dev"
gpu = ["GPU-1", "GPU-2"]
max_gpus = 3
job_library_path = "/a:/b"
job_env = ["A=1,2", "B=[x]"]
criu = "criu"
without = ["bpf", "store"]
lock_timeout = "90s"
min_free_memory = "1025M"
"""


@pytest.mark.parametrize(
    "text", [EVERY_KEY, "\ufeff" + EVERY_KEY.replace("\n", "\r\n")], ids=["plain", "windows"]
)
def test_every_key_is_read(check, text):
    assert check(text).items() >= tomllib.loads(EVERY_KEY).items()


def test_every_key_is_a_flag_too(check):
    wanted = tomllib.loads(EVERY_KEY)
    flags = ["--allow-root", "--no-adopt"]
    for key in wanted.keys() - {"version", "allow_root", "adopt"}:
        values = wanted[key] if isinstance(wanted[key], list) else [wanted[key]]
        flags += [word for value in values for word in ("--" + key.replace("_", "-"), value)]
    assert check("", *flags).items() >= wanted.items()


def test_the_manual_has_every_key(check):
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    assert set(check(EVERY_KEY)) <= set(documented)


def test_an_empty_file_gives_the_defaults(check):
    defaults = {
        "mode": "enforce",
        "outsiders": "report",
        "adopt": True,
        "slice": "100ms",
        "allow_root": False,
    }
    assert check("").items() >= defaults.items()


def test_flags_win_and_the_last_of_them(check):
    found = check(EVERY_KEY, "--mode=observe", "--mode=enforce", "--adopt", "--no-allow-root", "--gpu=GPU-9")
    wanted = {"mode": "enforce", "adopt": True, "allow_root": False, "gpu": ["GPU-9"], "outsiders": "deny"}
    assert found.items() >= wanted.items()


def test_a_relative_path_starts_from_the_file(check, workspace):
    assert check('State-Dir = "state"')["state_dir"] == str(workspace.root / "state")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('\n\noutsider = "deny"', "agent.toml:3: unknown key 'outsider'; the nearest is 'outsiders'"),
        ('mode = "watch"', "agent.toml:1: mode: 'watch' is not one of enforce, observe"),
        ("mode = observe", "agent.toml:1: not valid TOML"),
        ('mode = ["observe"]', "must be one value"),
        ('[agent]\nmode = "observe"', "agent.toml:1: the file has no tables"),
        ("slice = 100", "agent.toml:1: slice: "),
        ('slice = "0"', "not from 1ms to 1h"),
        ("max_gpus = 0", "not a whole number above 0"),
        ('state_dir = ""', "cannot be empty"),
        ('job_env = ["A"]', "not NAME=VALUE"),
        ("max_gpus = 1\nmax-gpus = 2", "max_gpus is given twice"),
        ("a_new_key = 1\nversion = 2", "agent.toml:2: the file has version 2, from a later release"),
        ('mode = "observe"'.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_gets_one_line_that_says_where_and_why(check, text, words):
    complaint = check(text, expect=2)
    assert words in complaint
    assert complaint.count("\n") == 1


def test_a_bad_flag_is_named(check):
    assert "--outsiders: 'kill' is not one of report, deny" in check("", "--outsiders", "kill", expect=2)
