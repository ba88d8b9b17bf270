"""A real NATS server on loopback, and nodes that each have a root of their own."""

import asyncio
import json
import os
import shutil
import signal
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import nats

from mailbus import Mailbox, files, system
from mailbus.records import RecordKind
from tests.rig.world import PATIENCE, REPOSITORY, until

EXAMPLE = REPOSITORY / "examples/relay"
_BROKER = RecordKind("broker record", dict)
_OPENSSL = shutil.which("openssl")


class Service:
    """A program that runs until it is killed, with its remarks in a file."""

    def __init__(self, world, log, *args, **options):
        self._world, self._log, self._args, self._options = world, log, args, options
        self.start()

    def start(self):
        with open(self._log, "w") as log:
            self.process = self._world.start(*self._args, stdout=log, stderr=log, **self._options)
        return self

    @property
    def said(self):
        return self._log.read_text()

    def wait_for(self, text):
        until(lambda: text in self.said, lambda: f"{text!r} in:\n{self.said}")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.said, self.said


class Server:
    """Open to all, or with `secure`, the configuration that we ship: TLS, and a user a node."""

    def __init__(self, world, *, secure=False, config='jetstream { store_dir: "store" }'):
        self.world, self.secure = world, secure
        self.folder = world.path / "nats"
        self.folder.mkdir()
        self._config = (EXAMPLE / "server.conf").read_text() if secure else config
        if secure:
            self._make_certificate()
        self._configure(port=-1)
        command = ["nats-server", "-c", "server.conf", "--ports_file_dir", "."]
        self.service = Service(world, self.folder / "log", *command, cwd=self.folder)
        self.service.wait_for("Server is ready")
        [ports] = until(lambda: [p for p in self.folder.glob("*.ports") if p.read_text()], "a port")
        [self.url] = json.loads(ports.read_text())["nats"]
        self._configure(port=self.url.rpartition(":")[2])

    def kill(self):
        self.service.kill()

    def start(self):
        self.service.start().wait_for("Server is ready")

    def creds(self, user, password=None):
        path = self.folder / f"{user}.toml"
        password = password or f"made-up-{user}"
        path.write_text(f'user = "{user}"\npassword = "{password}"\nca = "server.pem"\n')
        path.chmod(0o600)
        return path

    @asynccontextmanager
    async def client(self, user=None, errors=None):
        """A bare client. What the server complains of goes to `errors`."""

        async def note(error):
            if errors is not None:
                errors.append(str(error))

        options = {}
        if self.secure:
            options = {
                "user": user,
                "password": f"made-up-{user}",
                "inbox_prefix": f"mailbus.inbox.{user}",
                "tls": ssl.create_default_context(cafile=self.folder / "server.pem"),
            }
        client = await nats.connect(self.url, error_cb=note, connect_timeout=PATIENCE, **options)
        try:
            yield client
        finally:
            await client.close()

    def store(self, subject, data, headers=None):
        async def publish():
            async with self.client() as client:
                await client.jetstream(timeout=PATIENCE).publish(subject, data, headers=headers)

        asyncio.run(publish())

    def stored(self):
        """How many messages the stream holds."""
        return self.manage("stream_info").state.messages

    def manage(self, operation, *args):
        """Do something to the stream, such as `delete_msg` or `purge_stream`."""

        async def call():
            async with self.client() as client:
                jetstream = client.jetstream(timeout=PATIENCE)
                return await getattr(jetstream, operation)("MAILBUS", *args)

        return asyncio.run(call())

    def lose_store(self):
        self.kill()
        shutil.rmtree(self.folder / "store")
        self.start()

    def _configure(self, port):
        listen = f'"127.0.0.1:{port}"'
        secrets = f"LISTEN: {listen}\nDESK_PASSWORD: made-up-desk\nLAB_PASSWORD: made-up-lab\n"
        (self.folder / "secrets.conf").write_text(secrets)
        config = self._config if self.secure else f"listen: {listen}\n{self._config}\n"
        (self.folder / "server.conf").write_text(config)

    def _make_certificate(self):
        request = (
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test "
            "-addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.pem"
        )
        subprocess.run(
            [_OPENSSL, *request.split()], cwd=self.folder, check=True, capture_output=True
        )


class Node:
    """A root and a folder. With `root`, an existing one, such as the world's own."""

    def __init__(self, server, name, root=None):
        self.server, self.world, self.name = server, server.world, name
        self.folder = self.world.path / name
        self.folder.mkdir()
        self.root = root or self.folder / "root"
        self._options = {"env": {"MAILBUS_ROOT": str(self.root)}, "cwd": self.folder}
        self.relay, self._workers = None, []
        self.world.at_exit(self._stop)

    def join(self, *exposed, wait=True):
        args = ["--node", self.name, "--url", self.server.url]
        args += [f"--expose={address}" for address in exposed]
        args += ["--creds", self.server.creds(self.name)] if self.server.secure else []
        log = self.folder / "relay.log"
        self.relay = Service(self.world, log, "mailbus", "relay", *args, **self._options)
        if wait:
            self.relay.wait_for("Joined")
        return self

    def work(self, *args, pool="builders"):
        log = self.folder / f"worker{len(self._workers)}.log"
        command = ["mailbus", "worker", "--pool", pool, *args]
        self._workers.append(Service(self.world, log, *command, **self._options))
        return self._workers[-1].wait_for("Joined")

    def mailbox(self, address="user"):
        return Mailbox(address, self.root)

    def mailbus(self, *args, **options):
        return self.world.mailbus(*args, **self._options, **options)

    def json(self, *args, **options):
        return self.world.json(*args, **self._options, **options)

    def start(self, *args, **options):
        return self.world.start("mailbus", *args, **self._options, **options)

    def own(self, *parts):
        """The entries of a folder among mailbus's own records."""
        folder = self.root.joinpath(".mailbus", *parts)
        return [folder / name for name in sorted(files.names_in(str(folder)))]

    def receive(self, address, count=1):
        """The next envelopes to arrive."""
        batches = self.mailbox(address).receive_batches(
            64, follow=True, timeout=3 * PATIENCE, limit=count
        )
        arrived = [mail.envelope for batch in batches for mail in batch]
        assert len(arrived) == count, (len(arrived), self.relay.said)
        return arrived

    def _stop(self):
        """A worker's sweeper and the brokers are in no process group that the world knows."""
        for service in filter(None, (*self._workers, self.relay)):
            service.kill()
        until(lambda: not self.own("jobs"), "the jobs to be swept")
        for path in self.own("brokers"):
            record = path.suffix == ".json" and _BROKER.read(str(path))
            if record and system.is_running(record["pid"], record["started"]):
                with suppress(ProcessLookupError):
                    os.kill(record["pid"], signal.SIGKILL)
