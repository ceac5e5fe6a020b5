"""A real PostgreSQL server and PgBouncer on loopback ports, and a relay that counts and breaks what goes between."""

import os
import re
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg

from .programs import free_port, require
from .stores import Store

USER, PASSWORD = "ann", "dummy-pass-7Qx"
"""A role that owns the database `chats`, and has no other right."""

_QUICK = ("fsync=off", "autovacuum=off", "wal_level=minimal", "max_wal_senders=0")


def url_at(port, database="chats"):
    return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/{database}"


class _Program:
    """Neither program will run as root, so root's tests run them as `nobody`, in a folder that it can reach."""

    def __init__(self):
        self.port, self._process = free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix="strands-pond-"))
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self._as:
            shutil.chown(self.folder, "nobody")
        self._options = {"cwd": self.folder, "env": {"HOME": str(self.folder)}, **self._as}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def _start(self, command, url):
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        deadline = time.monotonic() + 120
        while True:
            with suppress(psycopg.OperationalError):
                return psycopg.connect(url).close()
            assert self._process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.02)

    def stop(self):
        """As in a crash: nothing more is written, and the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()


class Server(_Program):
    def __init__(self, settings=_QUICK):
        self.programs = Path(require("initdb")).resolve().parent
        super().__init__()
        self._settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]
        initdb = [
            self.programs / "initdb",
            "--no-sync",
            "--no-locale",
            "-E",
            "UTF8",
            "-U",
            "admin",
            "-A",
            "trust",
            "data",
        ]
        subprocess.run(initdb, check=True, capture_output=True, **self._options)
        (self.folder / "data" / "pg_hba.conf").write_text(
            "host all admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5\n"
        )
        self.start()
        self.as_admin(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'", "postgres")
        self.as_admin(f"CREATE DATABASE chats OWNER {USER}", "postgres")
        self.url = url_at(self.port)

    def start(self):
        options = [word for setting in self._settings for word in ("-c", setting)]
        self._start([self.programs / "postgres", "-D", "data", *options], self.admin_url("postgres"))

    def wait_until_idle(self):
        """The server finishes a statement that has reached it, even if its sender has been killed."""
        while self.as_admin(f"SELECT 1 FROM pg_stat_activity WHERE usename = '{USER}' AND state <> 'idle'"):
            time.sleep(0.01)

    def admin_url(self, database="chats"):
        return f"postgresql://admin@127.0.0.1:{self.port}/{database}"

    def as_admin(self, statement, database="chats"):
        with psycopg.connect(self.admin_url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None


class Bouncer(_Program):
    """In transaction mode, with few connections, which it hands out in turn."""

    def __init__(self, server, size=3):
        program = require("pgbouncer")
        super().__init__()
        (self.folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\nchats = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = {size}\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\n"
        )
        self._start([program, "pgbouncer.ini"], url_at(self.port))

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class SchemaStore(Store):
    """A pond in a schema of its own, reached at the server's port or at another that leads there."""

    def __init__(self, server, folder, port=None):
        self.server, self.schema = server, f"test_{uuid.uuid4().hex}"
        super().__init__("postgres", self.url_at(port or server.port), folder)

    def url_at(self, port):
        return f"{url_at(port)}?schema={self.schema}"

    def connect(self, **options):
        """As psql would, with the pond's schema first on the path."""
        return psycopg.connect(
            self.server.url, options=f"-c search_path={self.schema}", **{"autocommit": True, **options}
        )

    def run(self, statement, params=None):
        with self.connect() as connection:
            cursor = connection.execute(statement, params)
            return cursor.fetchall() if cursor.description else None

    def dump(self):
        """All of it as SQL, under the usual name for its schema."""
        dump = self._pg_dump("--no-owner").decode().replace(self.schema, "strands_pond")
        # An older psql does not know these.
        return re.sub(r"^\\(un)?restrict .*\n", "", dump, flags=re.MULTILINE)

    def restore(self, dump):
        command = [self.server.programs / "psql", "-v", "ON_ERROR_STOP=1", self.server.url]
        subprocess.run(
            command, input=dump.replace("strands_pond", self.schema).encode(), capture_output=True, check=True
        )

    def raw(self):
        """What `pg_dump` gives of the data, with its bytes decoded."""
        rows = b"".join(
            re.findall(rb"^COPY [^\n]*\n(.*?)^\\\.$", self._pg_dump("--data-only"), re.MULTILINE | re.DOTALL)
        )
        return re.sub(rb"\\\\x((?:[0-9a-f]{2})+)", lambda match: bytes.fromhex(match[1].decode()), rows)

    def close(self):
        super().close()
        self.server.as_admin(f"DROP SCHEMA IF EXISTS {self.schema} CASCADE")

    def _pg_dump(self, option):
        command = [self.server.programs / "pg_dump", option, "-n", self.schema, self.server.admin_url()]
        return subprocess.run(command, capture_output=True, check=True).stdout


class Relay:
    """Passes bytes between clients and a server. `fault` sees each request, and may name what becomes of it.

    That is "lose the request" or "lose the answer", after either of which the connection drops; or "stall".
    """

    def __init__(self, server_port):
        self._server_port, self._listener = server_port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.round_trips = self.bytes_received = 0
        self.fault = None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cost_of(self, work):
        """Its round trips, and the bytes that it received."""
        self.round_trips = self.bytes_received = 0
        work()
        return self.round_trips, self.bytes_received

    def once(self, marker, fate):
        def fault(request):
            if marker in request:
                self.fault = None
                return fate
            return None

        self.fault = fault

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._pass_on, args=(self._listener.accept()[0],), daemon=True).start()

    def _pass_on(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            speaker, fate = server, None
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                if ready is client:
                    self.round_trips += speaker is server
                    fate = fate or (self.fault and self.fault(data))
                else:
                    self.bytes_received += len(data)
                if fate == ("lose the request" if ready is client else "lose the answer"):
                    return
                speaker = ready
                if fate != "stall":
                    (server if ready is client else client).sendall(data)
