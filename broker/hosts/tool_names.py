"""The tools that some host has, to tell one that this host merely lacks from a misspelling."""

_CLAUDE_CODE = """agent artifact askuserquestion bash bashoutput croncreate crondelete cronlist edit
    enterplanmode enterworktree exitplanmode exitworktree glob grep killbash killshell listagents
    listmcpresourcestool lsp monitor multiedit notebookedit notebookread powershell pushnotification
    read readmcpresourcetool remotetrigger reportfindings schedulewakeup sendmessage skill
    slashcommand task taskcreate taskget tasklist taskoutput taskstop taskupdate todoread todowrite
    toolsearch webfetch websearch workflow write"""
_CODEX = """apply_patch exec_command image_generation request_user_input shell shell_command
    spawn_agent update_plan view_image web_search write_stdin"""
_PI = "codemode find ls tool_search"
_REAL = frozenset(f"{_CLAUDE_CODE} {_CODEX} {_PI}".split())


def is_real(rule: str) -> bool:
    """Whether this names a tool, or some uses of one, that an agent could have on some host."""
    name = rule.partition("(")[0].lower()
    return name in _REAL or name.startswith("mcp__")


def left_out(host: str, names: list[str]) -> tuple[str, ...]:
    """The notice for allowed tools that a host lacks, if there are any."""
    return (f"{host} has no {', '.join(names)}, so it works without.",) if names else ()
