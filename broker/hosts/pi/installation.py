"""Loading mailbus in every Pi: one file in its extensions folder, and no setting edited."""

import json
import os
import sys
from contextlib import suppress
from string import Template

from broker.caller import Caller
from broker.hosts import moved, trial
from broker.hosts.findings import Finding, program_finding
from broker.hosts.pi import program
from mailbus import files
from mailbus.errors import Refused

_FIRST_LINE = "// Written by `mailbus install pi`. `mailbus uninstall pi` removes it.\n"
# Pi refuses to start if an extension's import fails, so this one looks first.
_LOADER = Template("""\
import { existsSync } from "node:fs";

export default async function (pi: any) {
  if ($needed.every((path) => existsSync(path))) {
    return (await import($extension)).default(pi, $python);
  }
  const copies = { loaded: false };
  pi.events.emit("mailbus:loading", copies);
  if (copies.loaded) return;
  const complaint = $complaint;
  pi.on("session_start", (_event: any, ctx: any) =>
    ctx.hasUI ? ctx.ui.notify(complaint, "warning") : console.error(complaint),
  );
}
""")
_RIVALS = ("pi-squire", "pi-session-mail")


def install(caller: Caller) -> list[str]:
    found = program_finding(caller, "pi", program.OLDEST, program.HOW_TO_GET)
    if found.level != "ok":
        raise Refused(f"Pi: {found.text}. {found.fix}")
    path, before = _path(caller), _installed(caller)
    if before and not before.startswith(_FIRST_LINE):
        raise Refused(f"{path} exists, and mailbus did not write it. Move it away first.")
    if before == _loader():
        said = f"Pi loads mailbus already, through {path}."
    else:
        files.replace(path, _loader().encode())
        said = f"Every new Pi session now loads mailbus, through {path}."
    return [said, *(f"{clash.text}. {clash.fix}" for clash in _clashes(caller))]


def uninstall(caller: Caller) -> list[str]:
    if not _installed(caller).startswith(_FIRST_LINE):
        return ["mailbus is not installed in Pi."]
    os.unlink(_path(caller))
    return [f"Removed {_path(caller)}."]


def examine(caller: Caller) -> list[Finding]:
    found = program_finding(caller, "pi", program.OLDEST, program.HOW_TO_GET)
    if found.level != "ok":
        return [found]
    installed, fix = _installed(caller), "Run `mailbus install pi`."
    if installed == _loader():
        state = Finding("ok", "pi", "loads mailbus in every session")
    elif installed:
        state = Finding("fault", "pi", f"{_path(caller)} is from another copy of mailbus", fix)
    else:
        state = Finding("note", "pi", "loads mailbus only under `mailbus run pi`", fix)
    return [found, trial.finding(caller, "pi", _trial), state, *_clashes(caller)]


def _loader() -> str:
    return _FIRST_LINE + _LOADER.substitute(
        needed=json.dumps(moved.NEEDED),
        extension=json.dumps(program.EXTENSION),
        python=json.dumps(sys.executable),
        complaint=json.dumps(moved.complaint("pi")),
    )


def _trial(caller: Caller, _model_url: str) -> trial.Trial:
    pi = [caller.require("pi", program.MISSING)]
    command, env = program.with_mailbus(pi, ["--mode", "rpc", "--no-approve"])
    env |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
    env |= dict.fromkeys(("PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"), caller.path("pi"))
    return trial.Trial(command, env)


def _path(caller: Caller) -> str:
    return f"{program.config_folder(caller)}/extensions/mailbus.ts"


def _installed(caller: Caller) -> str:
    return _text_of(_path(caller))


def _clashes(caller: Caller) -> list[Finding]:
    folders = (program.config_folder(caller), caller.path(".pi"))
    places = [_text_of(f"{folder}/settings.json") for folder in folders]
    places += [name for folder in folders for name in files.names_in(f"{folder}/extensions")]
    return [
        Finding(
            "fault",
            "pi",
            f"{rival} is installed too, and has the same tools and commands",
            "Remove it: `pi list` shows its source, and `pi remove SOURCE` removes it.",
        )
        for rival in _RIVALS
        if any(rival in place for place in places)
    ]


def _text_of(path: str) -> str:
    with suppress(FileNotFoundError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
    return ""
