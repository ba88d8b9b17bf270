"""`agents`."""

import click

from broker import hosts
from broker.cli import shell
from mailbus.cli import common

_KEYS = "name description host model thinking auto_exit tools exclude_tools path"


def complete_agent(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    from broker.agents import roster

    caller = shell.caller(ctx.params.get("agent_dirs") or ())
    return [name for name in roster.names(hosts, caller) if name.startswith(typed)]


@click.command()
@shell.agents_option
@common.json_option
@common.pass_mailbox
def agents(_mailbox: object, agent_dirs: tuple[str, ...], as_json: bool) -> None:
    """List the agents that you can delegate to.

    A file that cannot be used is left out, and named on standard error with the reason.
    """
    from broker.agents import roster
    from mailbus.text import one_line

    caller = shell.caller(agent_dirs)
    found, warnings = roster.load(hosts, caller)
    for warning in warnings:
        common.remark(warning)
    if not found:
        if not warnings:
            common.remark(f"There are no agents. {roster.how_to_add(caller)}")
    elif as_json:
        common.write_json({key: getattr(agent, key) for key in _KEYS.split()} for agent in found)
    else:
        rows = [[a.name, a.host, a.model or "", one_line(a.description or "", 90)] for a in found]
        common.write_table(["AGENT", "HOST", "MODEL", "DESCRIPTION"], rows)
