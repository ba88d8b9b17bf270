"""Loading mailbus in every Claude Code: one plugin in its skills folder, and no setting edited."""

import os
import shutil

from broker.caller import Caller
from broker.hosts import trial
from broker.hosts.claude import configuration, plugin, program
from broker.hosts.findings import Finding, program_finding
from mailbus.errors import Refused

_PLUGIN_ID = f"{plugin.NAME}@skills-dir"
_MARK = ".written-by-mailbus"


def install(caller: Caller) -> list[str]:
    found, folder = _program(caller), _folder(caller)
    if found.level != "ok":
        raise Refused(f"Claude Code: {found.text}. {found.fix}")
    if ban := configuration.ban(caller, by_flag=False):
        raise Refused(". ".join(ban))
    if os.path.lexists(folder) and not _is_ours(folder):
        raise Refused(f"{folder} exists, and mailbus did not write it. Move it away first.")
    if plugin.is_current(folder):
        said = f"Claude Code loads mailbus already, through {folder}."
    else:
        plugin.write(folder, {_MARK: b""} | plugin.contents())
        said = f"Every new Claude Code session now loads mailbus, through {folder}."
    return [said, *(f"{fault.text}. {fault.fix}" for fault in _faults_in_settings(caller))]


def uninstall(caller: Caller) -> list[str]:
    if not _is_ours(folder := _folder(caller)):
        return ["mailbus is not installed in Claude Code."]
    shutil.rmtree(folder)
    return [f"Removed {folder}."]


def examine(caller: Caller) -> list[Finding]:
    found, folder = _program(caller), _folder(caller)
    if found.level != "ok":
        return [found]
    fix = "Run `mailbus install claude`."
    if ban := configuration.ban(caller, by_flag=True):
        return [found, Finding("fault", "claude", *ban), *_faults_in_settings(caller)]
    if plugin.is_current(folder):
        state = Finding("ok", "claude", "loads mailbus in every session")
    elif _is_ours(folder):
        state = Finding("fault", "claude", f"{folder} is from another copy of mailbus", fix)
    else:
        state = Finding("note", "claude", "loads mailbus only under `mailbus run claude`", fix)
    return [found, trial.finding(caller, "claude", _trial), state, *_faults_in_settings(caller)]


def _trial(caller: Caller, model_url: str) -> trial.Trial:
    claude = [caller.require("claude", program.MISSING)]
    args = ["--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"]
    command, env = program.with_mailbus(claude, args, caller.env)
    env |= {
        "CLAUDE_CONFIG_DIR": caller.path("claude"),
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return trial.Trial(command, env)


def _program(caller: Caller) -> Finding:
    return program_finding(caller, "claude", program.OLDEST, program.HOW_TO_GET)


def _folder(caller: Caller) -> str:
    return f"{configuration.folder(caller)}/skills/{plugin.NAME}"


def _is_ours(folder: str) -> bool:
    return os.path.exists(f"{folder}/{_MARK}")


def _faults_in_settings(caller: Caller) -> list[Finding]:
    faults = [
        (f"{path} is not a JSON object", "Mend it: a delegate would stop at a question about it.")
        for path in configuration.settings_files(caller)
        if configuration.is_invalid(path)
    ]
    if _is_ours(_folder(caller)) and configuration.is_switched_off(caller, _PLUGIN_ID):
        faults.append((f"{_PLUGIN_ID} is disabled", f"Run `claude plugin enable {_PLUGIN_ID}`."))
    return [Finding("fault", "claude", text, fix) for text, fix in faults]
