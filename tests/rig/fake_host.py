"""A host with no model, which answers its broker's calls however a test tells it to."""

import itertools
import json
import os
import socket
import threading
import time
import uuid
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass

from broker.rpc import client
from mailbus.store import Store
from tests.rig.world import until

NEVER = object()  # As an answer: the call gets none.


@dataclass
class Refusal:
    text: str = "not today"


@dataclass
class Late:
    """The usual answer, held back until the broker has given up on it."""


class FakeHost:
    """It says that it is Pi, whose broker makes every call that there is.

    `answers[call]` is a queue of answers for that call. Once that is empty, it behaves well: it
    stores what it is shown, and a wake begins a turn. That turn ends at once with `reply`, unless
    `reply` is None.
    """

    def __init__(self, world, address=None, reply="ok"):
        self.world, self.address, self.reply = world, address or str(uuid.uuid4()), reply
        self.answers = defaultdict(deque)
        self.calls = []  # Each call's name, arguments and time.
        self.stored = {}
        self._results, self._late = {}, {}
        self._numbers = itertools.count(1)
        self._writing = threading.Lock()

    def attach(self, protocol=2, **standing):
        self._socket = client.connect(Store(self.world.root), self.address)
        self._socket.settimeout(None)
        self.world.at_exit(self._socket.close)
        threading.Thread(target=self._listen, args=(self._socket,), daemon=True).start()
        hello = {"host": "pi", "version": "1.11.0", "pid": os.getpid(), "address": self.address}
        self.call("attach", **hello, caller=self._describe(), protocol=protocol)
        self.call("ready", **standing)
        return self

    def leave(self):
        self._socket.shutdown(socket.SHUT_RDWR)

    def call(self, name, /, **args):
        """Returns the broker's result, or a Refusal."""
        self._send(id=(number := next(self._numbers)), call=name, args=args)
        answer = until(lambda: self._results.get(number), f"the broker's answer to {name}")
        return Refusal(answer["error"]) if "error" in answer else answer["result"]

    def times(self, name):
        return [at for call, _, at in self.calls if call == name]

    def wait_until_shown(self, text):
        until(lambda: any(text in one for one in list(self.stored.values())), lambda: self.calls)

    @property
    def notices(self):
        return "\n".join(args["text"] for call, args, _ in self.calls if call == "notify")

    def _listen(self, connection):
        with suppress(OSError), connection.makefile("rb") as lines:
            for message in map(json.loads, filter(bytes.strip, lines)):
                if "call" in message:
                    self._take(message.get("id"), message["call"], message["args"])
                elif "cancel" not in message:
                    self._results[message["id"]] = message
                elif late := self._late.pop(message["cancel"], None):
                    self._send(id=message["cancel"], result=self._behave(*late))

    def _take(self, number, name, args):
        self.calls.append((name, args, time.monotonic()))
        answer = self.answers[name].popleft() if self.answers[name] else self._behave(name, args)
        if isinstance(answer, Late):
            self._late[number] = (name, args)
        elif isinstance(answer, Refusal):
            self._send(id=number, error=answer.text)
        elif number and answer is not NEVER:
            self._send(id=number, result=answer)

    def _behave(self, name, args):
        if name == "show":
            return self._show(**args)
        usual = {"describe": self._describe(), "inbound": False, "launch": args, "quit": True}
        return usual.get(name)

    def _show(self, how, items):
        starts = how == "wake" and any(item["key"] not in self.stored for item in items)
        if starts:
            self._send(call="started")
        self.stored |= {item["key"]: item["text"] for item in items}
        self._send(call="stored", args={"keys": [item["key"] for item in items]})
        if starts and self.reply is not None:
            self._send(call="settled", args={"status": "done", "text": self.reply})
        return "started" if starts else "taken"

    def _describe(self):
        facts = {"tools": [], "models": [], "usable_models": [], "program": ["pi"]}
        return {"cwd": str(self.world.project), "env": self.world.env, "facts": facts}

    def _send(self, **message):
        with self._writing:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
