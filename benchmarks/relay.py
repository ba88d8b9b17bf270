"""The relay's costs on loopback."""

import asyncio
import json
import statistics
import sys
import time

from benchmarks.harness import Row
from tests.rig.nats import Node, Server
from tests.rig.world import World

ROUNDS = 200
MESSAGES = 10_000
_BODY = "x" * 200
_BARE_CONSUMER = """
import asyncio, sys, nats

async def main():
    stream = (await nats.connect(sys.argv[1])).jetstream()
    await stream.add_stream(name="BARE", subjects=["bare"])
    messages = (await stream.subscribe("bare")).messages
    print(flush=True)
    async for message in messages:
        print(flush=True)
        await message.ack()

asyncio.run(main())
"""


def rows():
    for count in (2, 10):
        with World() as world:
            server = Server(world)
            sender, *others = [Node(server, f"n{number}").join("inbox") for number in range(count)]
            ours, bare = asyncio.run(_time_wakes(sender, others))
            title = f"send to remote wake, {count} nodes"
            yield Row(title, "ms", ours, bare, "bare nats-py", at_most=5, by="difference")
            local = _rate(sender, [])
            for what, backlog in (("relay alone", True), ("send --jsonl and relay", False)):
                title, rate = f"{what}, {count} nodes", _rate(sender, others, backlog=backlog)
                yield Row(title, "messages/s", rate, local, "local send --jsonl", at_least=0.5)


async def _time_wakes(sender, others):
    """From before the send until a reader in another process has printed it."""
    server, mailbox = sender.server, sender.mailbox()
    readers = {node.name: node.start("scan", "--as=inbox", "--follow", "--json") for node in others}
    consumer = sender.world.start(sys.executable, "-c", _BARE_CONSUMER, server.url)
    consumer.stdout.readline()
    ours, bare = [], []
    async with server.client() as client:
        stream = client.jetstream()
        for turn in range(ROUNDS + len(others)):
            node = others[turn % len(others)].name
            time.sleep(0.005)  # Each starts from idle.
            began = time.perf_counter()
            mailbox.send(f"inbox@{node}", _BODY, kind="message")
            readers[node].stdout.readline()
            ours.append(time.perf_counter() - began)
            time.sleep(0.005)
            began = time.perf_counter()
            await stream.publish("bare", _BODY.encode())
            consumer.stdout.readline()
            bare.append(time.perf_counter() - began)
    for process in (consumer, *readers.values()):
        process.kill()
    return [1000 * statistics.median(samples[len(others) :]) for samples in (ours, bare)]


def _rate(sender, others, *, backlog=False):
    """Until all is in its inbox, a local one or others'. A `backlog` is sent before the start."""
    if backlog:
        sender.relay.kill()
    inboxes = [(f"inbox@{node.name}", node) for node in others] or [("inbox", sender)]
    recipients = [inboxes[number % len(inboxes)] for number in range(MESSAGES)]
    lines = "".join(f"{json.dumps({'to': to, 'body': _BODY})}\n" for to, _ in recipients)
    began = time.perf_counter()
    sent = sender.mailbus("send", "--jsonl", input=lines).stdout.split()
    if backlog:
        sender.relay.start().wait_for("Joined")
        began = time.perf_counter()
    for message_id, (_, node) in list(zip(sent, recipients, strict=True))[-len(inboxes) :]:
        last = node.root / "inbox/new" / node.mailbox().store.name(message_id)
        while not last.exists():
            time.sleep(0.005)
    return MESSAGES / (time.perf_counter() - began)
