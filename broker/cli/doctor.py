"""`doctor`."""

import sys

import click

from broker.cli import shell
from mailbus.cli import common

_MARKS = {"ok": "✓", "note": "·", "fault": "✗"}


@click.command()
@common.root_option
@common.json_option
def doctor(root: str | None, as_json: bool) -> None:
    """Check Python, tmux, the hosts, the root, settings and mail.

    Each host is started with scratch settings, to see that it loads mailbus. No model is asked.
    Each finding comes with its fix. The exit code is 1 if there is a fault.
    """
    from broker.cli.checks import examine
    from mailbus.text import one_line

    findings = examine(shell.caller(), root)
    if as_json:
        common.write_json(finding._asdict() for finding in findings)
    else:
        for level, subject, text, fix in findings:
            common.write_text(f"{_MARKS[level]} {subject:9} {one_line(text, 1000)}")
            if fix:
                common.write_text(f"{'':11} {one_line(fix, 1000)}")
    if any(finding.level == "fault" for finding in findings):
        sys.exit(common.EXIT_REFUSED)
