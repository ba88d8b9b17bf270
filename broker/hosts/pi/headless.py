"""Becomes a Pi in RPC mode that has no client. It imports only what is built in, to start fast.

That mode ends with its input, so the input is a pipe whose other end Pi itself holds. Its output
is every event of the conversation, which the session's file has already.
"""

import os
import sys

MODE = ("--mode", "rpc")


def command(args: list[str]) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, *args]


def main(args: list[str]) -> None:
    never_ends, held_open = os.pipe()
    os.set_inheritable(held_open, True)
    os.dup2(never_ends, 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        os.execvpe(args[0], args, os.environ | {"MAILBUS_PI_HEADLESS": "1"})  # For headless.ts.
    except OSError as error:
        sys.exit(f"mailbus: could not start {args[0]}: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
