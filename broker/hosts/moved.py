"""An installation outlives the mailbus that made it. Its host then starts, and says what to do."""

import os
import sys

# If either is missing, the virtual environment or the source has moved, or mailbus was removed.
NEEDED = (sys.executable, os.path.dirname(__file__))

_GUARD = '[ -e "$1" ] && [ -e "$2" ] && shift 2 && exec "$@"; '


def complaint(host: str) -> str:
    return (
        f"mailbus has moved or gone. Run `mailbus install {host}` again, "
        f"or `mailbus uninstall {host}`."
    )


def guarded(command: list[str], last_words: str, *, on_stderr: bool) -> list[str]:
    """A command of ours that fails with one line once mailbus has moved."""
    # On standard output the line answers a request, which must be read first.
    say = 'echo "$0" >&2' if on_stderr else 'read -r _; echo "$0"'
    return ["/bin/sh", "-c", f"{_GUARD}{say}; exit 1", last_words, *NEEDED, *command]
