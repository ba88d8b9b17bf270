"""The project's own pinned Pi, offline, with a scratch home and the scripted model."""

import json
import threading
import uuid

from mailbus import presence
from mailbus.store import Store
from tests.rig.model import Call, Failure
from tests.rig.world import TOOLS, until

_GUARD = """export default (pi) => pi.on("tool_call", async (event, ctx) => {
  if (event.toolName !== "bash" || (await ctx.ui.confirm("Allow?", "risky"))) return;
  return { block: true, terminate: true };
});"""
_STOP_HOOK = """export default (pi) => {
  let times = 0;
  pi.on("agent_end", () => void (times++ || pi.sendUserMessage(%s, { deliverAs: "followUp" })));
};"""
_SUBAGENTS = TOOLS / "pi-subagents/node_modules/pi-subagents"


class Pi:
    """Installs Pi in a world. `build` is a folder under .tools/."""

    name = "pi"
    has_background_commands = goes_on_after_its_limit = False
    wakes_for_helpers = True  # A helper's end starts a turn, in which the model reads its report.
    two_models = ("local/m1", "local/m2")
    asks_about = "Allow? risky"  # What the question of `permission_question` says.

    def __init__(self, world, model, build="pi"):
        self.world = world
        self.folder = world.home / ".pi/agent"
        (self.folder / "extensions").mkdir(parents=True)
        world.add_pinned("pi", build)
        local = {"baseUrl": f"{model.url}/v1", "api": "openai-completions", "apiKey": "made-up"}
        models = [{"id": "m1"}, {"id": "m2", "reasoning": True}]
        self._write("models.json", {"providers": {"local": local | {"models": models}}})
        self._write(
            "settings.json",
            {
                "defaultProvider": "local",
                "defaultModel": "m1",
                "enableInstallTelemetry": False,
                "retry": {"enabled": False},
            },
        )
        # One cache of compiled code for all worlds, as one user has for all sessions.
        cache = TOOLS / "cache"
        for name in ("jiti", "node-compile-cache"):
            (cache / name).mkdir(parents=True, exist_ok=True)
            (world.path / "tmp" / name).symlink_to(cache / name)
        world.env |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}

    def _write(self, name, value):
        (self.folder / name).write_text(json.dumps(value))

    def settings(self, **changes):
        before = json.loads((self.folder / "settings.json").read_text())
        self._write("settings.json", before | changes)

    def extension(self, name, source):
        """Install another extension for every Pi of this world."""
        (self.folder / "extensions" / f"{name}.ts").write_text(source)

    def rpc(self, *args, address=None, env=None):
        return Rpc(self.world, args, address or str(uuid.uuid4()), env)

    def print(self, *args, **options):
        return self.world.mailbus("run", "pi", "--print", *args, input="", **options)

    # The host suite: tests/hosts/test_every_host.py needs `name` and these of each host.

    def terminal(self, *args, address=None, env=None):
        """A session on screen under `mailbus run`, ready for typing. It is a Window."""
        return Terminal(self.world, args, address or str(uuid.uuid4()), env)

    def window(self, address, pane):
        """A delegate's pane, as a Window."""
        return Window(self.world, address, pane)

    def mailbus_tool(self, name, **arguments):
        """The model's answer that calls one of our tools, with no question asked of the user."""
        return Call(name, arguments)

    def write_file(self, path, content):
        return Call("write", {"path": str(path), "content": content})

    def read_file(self, path):
        return Call("read", {"path": str(path)})

    def failure(self, message):
        """The model's answer that fails the run."""
        return Failure(message)

    def permission_question(self):
        """The answer that makes the host ask its user. Call it before starting the host."""
        self.extension("guard", _GUARD)
        return Call("bash", {"command": "echo risky"})

    def say_no(self, window):
        """Choose No at that question."""
        window.wait_for("Allow?")
        window.press("Down")
        window.wait_for("→ No")
        window.press("Enter")

    def shell(self, command):
        return Call("bash", {"command": command})

    def block_the_first_stop(self, reason):
        """Have the host send its model back to work once. Call it before starting the host."""
        self.extension("stop-hook", _STOP_HOOK % json.dumps(reason))

    def background_helper(self, task):
        """The answer that starts a subagent and goes on. Call it before starting the host."""
        self.settings(packages=[str(_SUBAGENTS)])
        (self.folder / "agents").mkdir(exist_ok=True)
        agent = "---\nname: mini\ndescription: Helps\n---\nHelp."
        (self.folder / "agents/mini.md").write_text(agent)
        return Call("subagent", {"agent": "mini", "task": task, "async": True})


class Session:
    def __init__(self, world, address):
        self.world, self.address = world, address

    @property
    def presence(self):
        return presence.of(Store(self.world.root), self.address)

    def wait_until_idle(self):
        until(lambda: self.presence and self.presence.state == "idle", "an idle session")

    def unread(self):
        return list((self.world.root / self.address / "new").iterdir())

    def wait_until_read(self):
        until(lambda: not self.unread(), "all mail acknowledged")


class Window(Session):
    """A Pi on screen in a pane."""

    def __init__(self, world, address, pane):
        super().__init__(world, address)
        self.pane = pane

    @property
    def screen(self):
        return self.world.tmux.screen(self.pane)

    def wait_for(self, text):
        until(lambda: text in self.screen, lambda: f"{text!r} on screen:\n{self.screen}")

    def type(self, text):
        self.world.tmux.type(self.pane, text)
        self.wait_for(text[-40:].strip())

    def press(self, key):
        self.world.tmux.press(self.pane, key)

    def submit(self, text):
        self.type(text)
        self.press("Enter")


class Terminal(Window):
    def __init__(self, world, args, address, env):
        pane = world.tmux.open("mailbus", "run", "pi", "--session-id", address, *args, env=env)
        super().__init__(world, address, pane)
        until(lambda: self.presence, lambda: f"Pi's start:\n{self.screen}")
        self.wait_for("m1")


class Rpc(Session):
    """A Pi driven over its RPC mode, which has the same events and no screen to wait for."""

    def __init__(self, world, args, address, env):
        super().__init__(world, address)
        command = ["mailbus", "run", "pi", "--mode", "rpc", "--session-id", address, *args]
        self.process = world.start(*command, env=env, stderr=None)
        self.events = []
        threading.Thread(target=self._listen, daemon=True).start()
        self.request("get_state")

    def _listen(self):
        for line in self.process.stdout:
            if line.endswith("\n"):  # A killed Pi may leave its last line torn.
                self.events.append(json.loads(line))

    def send(self, kind, **fields):
        request_id = str(uuid.uuid4())
        self.process.stdin.write(json.dumps({"id": request_id, "type": kind, **fields}) + "\n")
        self.process.stdin.flush()
        return request_id

    def request(self, kind, **fields):
        request_id = self.send(kind, **fields)
        answers = lambda: [e for e in self.events if e.get("id") == request_id]  # noqa: E731
        [answer] = until(answers, f"Pi's answer to {kind}")
        assert answer["success"], answer
        return answer.get("data")

    def submit(self, text, **fields):
        self.request("prompt", message=text, **fields)

    def run(self, text):
        """Submit a prompt and wait until a run has settled."""
        before = self.settled
        self.submit(text)
        until(lambda: self.settled > before, "the run to settle")

    @property
    def settled(self):
        return sum(event["type"] == "agent_settled" for event in self.events)

    @property
    def notices(self):
        return [event["message"] for event in self.events if event.get("method") == "notify"]

    def notice(self, text):
        found = lambda: [notice for notice in self.notices if text in notice]  # noqa: E731
        return until(found, lambda: f"the notice {text!r} in {self.notices}")[-1]

    @property
    def footer(self):
        footers = [e.get("statusText") for e in self.events if e.get("method") == "setStatus"]
        return (footers[-1] if footers else "") or ""

    def shown(self):
        """The texts that mailbus has put in the conversation."""
        messages = self.request("get_messages")["messages"]
        return [m["content"] for m in messages if m.get("customType") == "mailbus"]

    def quit(self):
        self.process.stdin.close()
        self.process.wait(60)
        until(lambda: not self.presence, "the session to close")
