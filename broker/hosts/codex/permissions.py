"""A thread's sandbox and approvals: the power that they amount to, and how to set them."""

import os
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from broker.power import Power

Json = dict[str, Any]
Sandbox = Literal["read-only", "workspace-write", "danger-full-access"]
Approval = Literal["untrusted", "on-request", "never"] | dict[Literal["granular"], dict[str, bool]]
Reviewer = Literal["user", "auto_review", "guardian_subagent"]

NARROWEST_FIRST: tuple[Sandbox, ...] = ("read-only", "workspace-write", "danger-full-access")

_SANDBOXES: dict[str, Sandbox] = {"readOnly": "read-only", "dangerFullAccess": "danger-full-access"}
_OUR_PROFILE = "mailbus-"


class Workspace(Struct, frozen=True, forbid_unknown_fields=True):
    """Codex's `sandbox_workspace_write`, with its defaults."""

    writable_roots: tuple[str, ...] = ()
    network_access: bool = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False


class Mode(Struct, frozen=True, omit_defaults=True):
    """`Power.mode` for Codex. What is None is left to the person's Codex settings."""

    sandbox: Sandbox | None = None
    approval: Approval | None = None
    reviewer: Reviewer | None = None
    workspace: Workspace | None = None
    profile: str | None = None  # A permission profile of the person's own.
    is_sealed: bool = False  # No command leaves the sandbox, whatever rule or approval it has.
    lacks_servers: bool = False  # It has no MCP server, app or plugin that its file does not name.

    @classmethod
    def of(cls, power: Power) -> "Mode":
        """Another host's power, in these terms, is only its sandbox and its asking."""
        if power.host == "codex":
            return msgspec.convert(power.mode, cls)
        sandbox: Sandbox | None = "workspace-write" if power.sandbox else None
        return cls(
            "read-only" if power.read_only else sandbox,
            None if power.asks == "never" else "untrusted",
            "user" if power.is_limited else None,
            Workspace(exclude_slash_tmp=True, exclude_tmpdir_env_var=True) if sandbox else None,
        )

    @classmethod
    def in_thread(cls, settings: Json) -> "Mode":
        """From the app-server's answer as a thread opens, or its news of a change."""
        policy = settings.get("sandboxPolicy") or settings["sandbox"]
        profile = (settings.get("activePermissionProfile") or {}).get("id", ":")
        is_planning = (settings.get("collaborationMode") or {}).get("mode") == "plan"
        return cls(
            "read-only" if is_planning else _SANDBOXES.get(policy["type"], "workspace-write"),
            settings["approvalPolicy"],
            settings["approvalsReviewer"],
            Workspace(
                tuple(policy.get("writableRoots", ())),
                policy.get("networkAccess") is True,
                policy.get("excludeSlashTmp", True),
                policy.get("excludeTmpdirEnvVar", True),
            ),
            None if profile.startswith((":", _OUR_PROFILE)) else profile,
        )

    def power(self, cwd: str) -> Power:
        """`on-request` is not asking: it asks only to leave the sandbox, which is the limit."""
        return Power(
            read_only=self.sandbox == "read-only",
            asks="changes" if self.approval == "untrusted" else "never",
            sandbox=os.path.realpath(cwd) if self.sandbox in NARROWEST_FIRST[:2] else None,
            host="codex",
            mode=msgspec.json.decode(msgspec.json.encode(self)),
        )


def apply(mode: Mode, params: Json, config: Json, desk: str) -> None:
    """Put a mode in the parameters that open a thread. `config` is Codex's settings there."""
    chosen = {"approvalPolicy": mode.approval, "approvalsReviewer": mode.reviewer}
    params |= {name: value for name, value in chosen.items() if value}
    if mode.workspace:
        cwd = os.path.abspath(params.get("cwd") or ".")
        params["runtimeWorkspaceRoots"] = [cwd, *mode.workspace.writable_roots]
        params["config"]["sandbox_workspace_write"] = msgspec.to_builtins(mode.workspace)
    if mode.is_sealed:
        # Codex would merge a project's profile of the same name into ours.
        name = _OUR_PROFILE + os.urandom(4).hex()
        params["config"][f"permissions.{name}"] = _sealed(mode, hidden_files(mode, config), desk)
        params["config"]["default_permissions"] = name
        params |= {"sandbox": None, "permissions": name}
    elif mode.profile:
        params |= {"sandbox": None, "permissions": mode.profile}
    elif mode.sandbox:
        params |= {"sandbox": mode.sandbox, "permissions": None}


def hidden_files(mode: Mode, config: Json) -> Json:
    """The entries by which the person's own profiles forbid reading."""
    hidden: Json = {}
    for name in (mode.profile, config.get("default_permissions")):
        for profile in _lineage(name, config.get("permissions") or {}):
            hidden |= _denials(profile.get("filesystem") or {})
    return hidden


def _sealed(mode: Mode, hidden: Json, desk: str) -> Json:
    """Codex runs a command that a rule allows outside its sandbox, unless that hides some path."""
    filesystem = hidden | {desk: "deny"}
    if mode.sandbox == "read-only":
        return {"extends": ":read-only", "filesystem": filesystem}
    workspace = mode.workspace or Workspace()
    temporary = {
        ":slash_tmp": workspace.exclude_slash_tmp,
        ":tmpdir": workspace.exclude_tmpdir_env_var,
    }
    return {
        "extends": mode.profile or ":workspace",
        "filesystem": {name: "read" for name, is_out in temporary.items() if is_out} | filesystem,
        "network": {"enabled": workspace.network_access},
    }


def _lineage(name: str | None, profiles: Json) -> Iterator[Json]:
    unseen = dict(profiles)
    while name and (profile := unseen.pop(name, None)):
        yield profile
        name = profile.get("extends")


def _denials(entries: Json) -> Json:
    nested = {path: _denials(inner) for path, inner in entries.items() if isinstance(inner, dict)}
    flat = {path: access for path, access in entries.items() if access in ("deny", "none")}
    return flat | {path: inner for path, inner in nested.items() if inner}
