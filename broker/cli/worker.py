"""`worker`."""

import click

from broker import hosts
from broker.cli import shell
from broker.cli.agents import complete_agent
from mailbus.cli import common
from mailbus.store import Store


@click.command()
@click.option("--pool", required=True, metavar="NAME", help="The pool to take tasks from.")
@click.option(
    "--allow",
    "allowed",
    required=True,
    multiple=True,
    metavar="AGENT...",
    shell_complete=complete_agent,
    help="The agents that other nodes may have run here.",
)
@click.argument("more", metavar="", nargs=-1, shell_complete=complete_agent)
@click.option(
    "--jobs",
    "places",
    type=click.IntRange(1, 64),
    default=1,
    metavar="N",
    help="Run up to N tasks at once. [default: 1]",
)
@shell.agents_option
@common.root_option
def worker(
    pool: str,
    allowed: tuple[str, ...],
    more: tuple[str, ...],
    places: int,
    agent_dirs: tuple[str, ...],
    root: str | None,
) -> None:
    """Offer this machine's agents to a pool, until stopped.

    They work in this folder, with this environment. It needs `mailbus relay` on this root.
    Stopping it closes the tasks that it is running.

    \b
      mailbus worker --pool builders --allow tester reviewer --jobs 4
    """
    from broker.agents import roster
    from broker.pool import jobs, sweeper
    from mailbus.relay import access, names

    store, caller = Store(root), shell.caller(agent_dirs)
    names.check_name(pool, "pool")
    agents = [roster.Roster(hosts, caller).find(name).agent.name for name in (*allowed, *more)]
    way_in = access.of_running_relay(store)
    from broker.pool.worker import Worker
    from mailbus.relay import connection

    jobs.sweep(store)
    sweeper.start(store)
    connection.run(Worker(store, pool, agents, places, caller, common.remark).run(way_in))
