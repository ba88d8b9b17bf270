"""What launches leave on disk, and which of it `prune` may remove."""

import os
import signal
import time
import uuid
from pathlib import Path

from broker.hosts import leftovers
from broker.hosts.claude import plugin
from broker.hosts.codex import threads
from mailbus import Mailbox
from mailbus.store import Store
from tests.rig.claude import Claude
from tests.rig.codex import Codex
from tests.rig.world import until


def stale_once_old(world, *paths):
    for path in paths:
        os.utime(path, (0, 0))
    return [Path(path) for path in leftovers.stale(Store(), world.env, time.time())]


def test_a_plugin_copy_goes_unless_it_is_current_or_in_use(world, model):
    current = Path(plugin.cached(world.env))
    used, unused, fresh = (current.with_name(f"claude-{uuid.uuid4().hex[:16]}") for _ in range(3))
    for copy in (used, unused, fresh):
        plugin.write(str(copy), plugin.contents())
    Claude(world, model).terminal(command=("claude", f"--plugin-dir={used}"))
    assert stale_once_old(world, current, used, unused) == [unused]


def test_a_thread_keeps_its_address_while_that_has_a_mailbox(world):
    assert stale_once_old(world) == [] and not world.root.exists()
    Mailbox("kept").create()
    kept, removed = str(uuid.uuid4()), str(uuid.uuid4())
    threads.note_address(Store(), kept, "kept")
    threads.note_address(Store(), removed, "removed")
    records = world.root / ".mailbus/codex"
    assert stale_once_old(world, *records.iterdir()) == [records / f"{removed}.json"]
    assert threads.address_of(Store(), kept) == "kept"


def test_the_folder_of_a_codex_launch_goes_once_that_is_killed(world, model):
    terminal = Codex(world, model).terminal()
    [folder] = [path for path in (world.root / ".mailbus/sockets").iterdir() if path.is_dir()]
    assert stale_once_old(world, folder) == []
    os.killpg(world.tmux.pid(terminal.pane), signal.SIGKILL)
    until(lambda: stale_once_old(world, folder) == [folder])
