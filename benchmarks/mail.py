"""Mail beside hcom, beside the floors that Python and the disk set, and beside its own history."""

import json
import os
import statistics
import subprocess
import sys
import time

from benchmarks.harness import Row, interleaved, medians, percentile
from mailbus import Mailbox, files, ids
from mailbus.envelope import compose
from tests.rig.world import TOOLS, World

BODY = "x" * 1024
HISTORY = 100_000
NOTHING = "import click\n@click.command()\ndef main(): pass\n"


class Hcom:
    def __init__(self, world):
        self._world = world
        (flag := world.home / ".hcom/.tmp/flags/update_check").parent.mkdir(parents=True)
        flag.touch()
        self("relay", "off")
        for name in ("alice", "bob"):
            self("start", "--as", name)

    def start(self, *args):
        return self._world.start(TOOLS / "hcom/bin/hcom", *args)

    def __call__(self, *args):
        return self.start(*args).communicate()[0]

    def send(self):
        return self.start("send", "--name", "alice", "@bob", "--quiet", "--", BODY)

    def listen(self, seconds):
        return self.start("listen", "--name", "bob", "--json", "--timeout", seconds)

    def wake(self):
        listener = self.listen(10)
        time.sleep(0.1)  # For it to be waiting.
        began, sender = time.perf_counter(), self.send()
        assert BODY in listener.stdout.readline()
        took = time.perf_counter() - began
        listener.communicate()
        sender.communicate()
        return took * 1000

    def drain(self, count=500):
        for _ in range(count):
            self.send().communicate()
        began, read = time.perf_counter(), 0
        while read < count:
            read += self.listen(1).communicate()[0].count(BODY)
        return count / (time.perf_counter() - began)


def fill(root, box, address, count, sender="alice"):
    """Write messages straight into a box, with no syncing."""
    Mailbox(address, root).create()
    for _ in range(count):
        mail = compose(sender, address, BODY)
        name = f"{ids.milliseconds_of(mail.id):015d}-{mail.id}.json"
        with open(f"{root}/{address}/{box}/{name}", "wb") as file:
            file.write(files.to_json(mail.as_dict()))
        if box == "cur":
            os.link(file.name, f"{root}/{sender}/sent/{name}")


def timed(world, *args, **options):
    """Milliseconds that a process takes."""
    quiet = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    began = time.perf_counter()
    assert world.start(*args, **quiet | options).wait() == 0
    return (time.perf_counter() - began) * 1000


class Ours:
    def __init__(self, world, history=0):
        self.world, self.alice = world, Mailbox("alice", world.root)
        self.alice.create()
        fill(world.root, "cur", "bob", history)
        os.sync()

    def wakes(self):
        reader = self.world.start("mailbus", "scan", "--as", "bob", "--follow", "--json")
        self.stop_reading = lambda: (reader.kill(), reader.wait())

        def wake():
            time.sleep(0.1)
            began = time.perf_counter()
            self.alice.send("bob", BODY)
            assert BODY in reader.stdout.readline()
            return (time.perf_counter() - began) * 1000

        for _ in range(3):
            wake()
        return wake

    def drain(self, count=10_000):
        fill(self.world.root, "new", "bob", count)
        os.sync()
        took = timed(self.world, "mailbus", "scan", "--as", "bob", "--json")
        assert not os.listdir(self.world.root / "bob/new")
        return count / took * 1000

    def send_lines(self, count=5000):
        path = self.world.path / "lines"
        path.write_text((json.dumps({"to": "bob", "body": BODY}) + "\n") * count)
        with open(path) as lines:
            took = timed(self.world, "mailbus", "send", "--jsonl", "--as", "alice", stdin=lines)
        self.scan()
        return count / took * 1000

    def send(self):
        return timed(self.world, "mailbus", "send", "bob", BODY, "--as", "alice")

    def scan(self):
        return timed(self.world, "mailbus", "scan", "--as", "bob", "--json")


def one_by_one(world, count=2000):
    (new := world.path / ids.new_id()).mkdir()
    began, folder = time.perf_counter(), os.open(new, os.O_RDONLY)
    for number in range(count):
        with open(world.path / "draft", "wb", buffering=0) as draft:
            draft.write(BODY.encode())
            os.fsync(draft.fileno())
        os.rename(world.path / "draft", new / str(number))
        os.fsync(folder)
    os.close(folder)
    return count / (time.perf_counter() - began)


def peak_mebibytes(count):
    with World() as world:
        fill(world.root, "new", "bob", count)
        script = "import subprocess as s, resource as r; s.run('mailbus scan --as bob --json'"
        script += ".split(), stdout=s.DEVNULL); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        return int(world.run(sys.executable, "-c", script).stdout) / 1024


def processes():
    with World() as world:
        ours = Ours(world)
        (world.project / "nothing.py").write_text(NOTHING)
        nothing = [sys.executable, "-c", "from nothing import main; main()"]
        send, scan, floor = medians(60, ours.send, ours.scan, lambda: timed(world, *nothing))
    yield Row("One `send` process", "ms", send, floor, "an empty click program", at_most=1.25)
    yield Row("One `scan` process", "ms", scan, floor, "an empty click program", at_most=1.25)


def peers():
    with World() as world:
        ours, hcom = Ours(world), Hcom(world)
        wakes, theirs = interleaved(150, ours.wakes(), hcom.wake)
        ours.stop_reading()
        for rank, goal in ((50, 0.25), (99, 0.5)):
            figures = percentile(wakes, rank), percentile(theirs, rank)
            yield Row(f"Durable send to a waiting reader, p{rank}", "ms", *figures, "hcom", goal)
        rates = medians(5, ours.drain, hcom.drain)
        yield Row("Draining 10,000 through `scan --json`", "a second", *rates, "hcom", at_least=2.5)
        rates = medians(5, ours.send_lines, lambda: one_by_one(world))
        yield Row("`send --jsonl`", "a second", *rates, "one synced write each", at_least=1.5)


def history():
    with World() as old_world, World() as new_world:
        old, new = Ours(old_world, HISTORY), Ours(new_world)
        pairs = {"wake": medians(40, old.wakes(), new.wakes())}
        old.stop_reading()
        new.stop_reading()
        samples = interleaved(40, old.send, new.send, old.scan, new.scan)
        times = [statistics.median(column) for column in samples]
        pairs |= {"`send`": times[:2], "`scan`": times[2:]}
        for name, trial in (
            ("drain of 1,000", Ours.drain),
            ("`--jsonl` of 1,000", Ours.send_lines),
        ):
            rates = medians(7, lambda t=trial: t(old, 1000), lambda t=trial: t(new, 1000))
            pairs[name] = [1e6 / rate for rate in rates]
    for name, times in pairs.items():
        yield Row(f"With {HISTORY:,} old messages: {name}", "ms", *times, "none", at_most=1.2)


def memory():
    peaks = peak_mebibytes(100_000), peak_mebibytes(1000)
    yield Row("Peak memory draining 100,000", "MiB", *peaks, "draining 1,000")


def rows():
    for part in (peers, processes, history, memory):
        yield from part()
