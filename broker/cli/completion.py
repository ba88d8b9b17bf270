"""`completion`."""

import click
from click.shell_completion import get_completion_class

from mailbus.cli.common import write_text


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, addresses and agents.

    \b
      eval "$(mailbus completion bash)"      # in ~/.bashrc; likewise for zsh
      mailbus completion fish | source       # in config.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    write_text(completer(ctx.find_root().command, {}, "mailbus", "_MAILBUS_COMPLETE").source())
