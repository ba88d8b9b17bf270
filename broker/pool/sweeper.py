"""Outlives a worker to end its jobs, however it died. Reads {"root", "pid", "started"}."""

import asyncio
import json
import os
import subprocess
import sys

from broker.pool import jobs
from broker.rpc import endpoint
from mailbus import files, system
from mailbus.processes import process_exit
from mailbus.store import Store


def start(store: Store) -> None:
    """Start the sweeper of this process."""
    sweeper = subprocess.Popen(
        endpoint.python_module("broker.pool.sweeper"),
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert sweeper.stdin
    order = {"root": store.root, "pid": os.getpid(), "started": system.start_time(os.getpid())}
    with sweeper.stdin:
        sweeper.stdin.write(files.to_json(order))


if __name__ == "__main__":
    order = json.load(sys.stdin)
    asyncio.run(process_exit(order["pid"], order["started"]))
    jobs.sweep(Store(order["root"]))
