"""A PostgreSQL server of the tests' own, so that they may restart it."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.service.running import free_port

_FOLDERS = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
INITDB = shutil.which("initdb", path=os.pathsep.join([os.environ.get("PATH", ""), *map(str, _FOLDERS)]))
ABSENT = "PostgreSQL is not installed (Debian: apt-get install postgresql)"
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
_POOLER = """
[databases]
{name} = host=127.0.0.1 port={target} user=glm
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""


class Postgres:
    def __enter__(self):
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="glm-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._names = (f"store_{number}" for number in itertools.count())
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--pgdata=data", "--username=glm", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--pgdata=data", "--wait", "--log=log", f"--options={options}")

    def stop(self):
        """Without warning, as in a crash."""
        self._run("pg_ctl", "stop", "--pgdata=data", "--wait", "--mode=immediate")

    def new_database(self):
        name = next(self._names)
        self._run("createdb", "--host=127.0.0.1", f"--port={self.port}", "--username=glm", name)
        return f"postgresql://glm@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        self._run("psql", "--host=127.0.0.1", f"--port={self.port}", "--username=glm", "postgres", "-c", statement)

    @contextlib.contextmanager
    def read_only(self):
        """As a standby is, or a primary that has just been demoted."""
        self._set("default_transaction_read_only", "on")
        try:
            yield
        finally:
            self._set("default_transaction_read_only", "off")

    @contextlib.contextmanager
    def pooled_database(self):
        """A new database behind PgBouncer in transaction mode, whose few sessions all clients take in turn."""
        name, port = self.new_database().rpartition("/")[2], free_port()
        (self._folder / "pgbouncer.ini").write_text(_POOLER.format(name=name, target=self.port, port=port))
        command = [PGBOUNCER, "--quiet", "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=self._folder, user=self._user) as pooler:
            try:
                yield f"postgresql://glm@127.0.0.1:{port}/{name}"
            finally:
                pooler.kill()

    def _set(self, setting, value):
        self.execute(f"ALTER SYSTEM SET {setting} = {value}")
        self._run("pg_ctl", "reload", "--pgdata=data")

    def _run(self, program, *arguments):
        command = [Path(INITDB).resolve().with_name(program), *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
