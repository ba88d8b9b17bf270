"""The fence for a session that has lost its broker: a command that still runs still holds it."""

from broker.cli.fence import wait

if __name__ == "__main__":
    wait()
