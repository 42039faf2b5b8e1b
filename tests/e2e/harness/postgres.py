"""A real PostgreSQL server of the test's own, and a federation whose leaders share one."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path

from harness.federation import PORT, Federation
from harness.support import ROOT, require, wait_until

PASSWORD = "correct horse battery"


def find_programs(workspace):
    """The distribution's, or else those that scripts/build --full fetches."""
    named = os.environ.get("GPUROTA_TEST_POSTGRES_BIN")
    places = (
        [Path(named)] if named else [*Path("/usr/lib/postgresql").glob("*/bin"), ROOT / ".deps/postgres/bin"]
    )
    found = next((place.resolve() for place in places if (place / "initdb").exists()), None)
    require(found, "PostgreSQL is missing: run scripts/build --full")
    if os.geteuid() != 0 or all(parent.stat().st_mode & 1 for parent in found.parents):
        return found
    # The server's user cannot reach into a private checkout.
    skipped = shutil.ignore_patterns("include", "man", "doc", "terminfo", "*.a")
    return shutil.copytree(found.parent, workspace.root / "programs", symlinks=True, ignore=skipped) / "bin"


class Postgres:
    """Has the database "gpurota", owned by an ordinary role of that name, which needs a password over TCP.

    It listens on a socket in the workspace, and at `host` in the namespace that the words `network` enter.
    """

    def __init__(self, workspace, network=(), host="", **settings):
        self.workspace = workspace
        self.bin = find_programs(workspace)
        self.home = workspace.root / "postgres"
        self.home.mkdir()
        self._network = network
        self._as_user = []
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self.home, user.pw_uid, user.pw_gid)
            self._as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        data = self.home / "data"
        options = ["--no-sync", "--auth=trust", "--username=admin", "--locale=C", "--wal-segsize=1"]
        workspace.execute(*self._as_user, self.bin / "initdb", *options, data)
        (data / "pg_hba.conf").write_text("local all all trust\nhost all all all scram-sha-256\n")
        settings |= {"listen_addresses": host, "unix_socket_directories": self.home, "shared_buffers": "16MB"}
        (data / "postgresql.conf").write_text(
            "".join(f"{key} = '{value}'\n" for key, value in settings.items())
        )
        self.address = f"host={host or self.home} dbname=gpurota user=gpurota"
        self.password_file = workspace.root / "password"
        self.password_file.write_text(PASSWORD + "\n")
        self.start()
        self.sql(f"CREATE ROLE gpurota LOGIN PASSWORD '{PASSWORD}'", "postgres")
        self.sql("CREATE DATABASE gpurota OWNER gpurota", "postgres")

    def start(self):
        command = [*self._network, *self._as_user, self.bin / "postgres", "-D", self.home / "data"]
        log = self.workspace.root / "postgres.log"
        with log.open("a") as file:
            self._server = self.workspace.spawn(*command, stdout=file, stderr=subprocess.STDOUT)

        def is_ready():
            assert self._server.poll() is None, log.read_text()
            return (
                self.workspace.execute(self.bin / "pg_isready", "-h", self.home, expect=None).returncode == 0
            )

        wait_until(is_ready, "PostgreSQL")

    def crash(self):
        """What the server has not written out is lost."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def sql(self, statement, database="gpurota"):
        command = [self.bin / "psql", "-XAt", "-h", self.home, "-U", "admin", "-d", database, "-c", statement]
        return self.workspace.execute(*command).stdout.strip()


class SharedFederation(Federation):
    """Has two more machines: "db", and "second", which runs the daemon "standby" once that is launched.

    The agent "head" knows only the leader beside it, so commands go to host0 once `start` has returned.
    """

    def __init__(self, programs):
        super().__init__(programs)
        self.postgres = None

    def start(self, server=None, on_sqlite=False, **options):
        """`server` has PostgreSQL's settings. With `on_sqlite`, the leader is not given `self.shared`."""
        self.add_machine("db")
        self.add_machine("second")
        self.postgres = Postgres(self, self.inside("db"), self.address("db"), **(server or {}))
        self.shared = {
            "postgres": self.postgres.address,
            "postgres_password_file": self.postgres.password_file,
        }
        leader = {**({} if on_sqlite else self.shared), **options.pop("leader", {})}
        super().start(leader=leader, **options)
        authority = self.dir / "leader/authority.pem"
        self.configure_leader("standby", "second", authority=authority, **leader)
        self.environment |= self.at("host0")

    def configure_leader(self, daemon, machine, **settings):
        addresses = [f"{self.address(name)}:{PORT}" for name in ("head", "second")]
        super().configure_leader(
            daemon, machine, **{"addresses": addresses, "allow_remote_root": True, **settings}
        )

    def maintain(self, *flags, **options):
        """Runs gpurota-leader with the first leader's settings."""
        return self.execute(
            *self.inside("head", "gpurota-leader", "--config", self.config("leader"), *flags), **options
        )

    def fail_leader(self, how, daemon="leader", machine="head"):
        """Returns a function that undoes it."""
        if how == "kill":
            self.kill(daemon)
            return self.up
        if how == "stop":
            self.kill(daemon, signal.SIGSTOP)
            return lambda: self.kill(daemon, signal.SIGCONT)
        self.partition(machine, *{"partition": [], "partition from the database": ["db"]}[how])
        return lambda: self.heal(machine)

    def close(self):
        try:
            if self.postgres:
                self.postgres.crash()
        finally:
            super().close()
