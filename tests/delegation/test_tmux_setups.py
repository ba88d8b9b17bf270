"""People's own tmux hooks, options and versions change nothing."""

import os
import shutil

import pytest

from tests.rig.world import until

CONFIGS = {
    "a hook that splits": 'set-hook -g after-new-window "split-window -h cat"\n'
    'set-hook -g after-new-session "split-window -h cat"',
    "hooks that print and fail": 'set-hook -g after-new-window "display-message -p 1 2"\n'
    'set-hook -g after-list-panes "display-message -p hello"\n'
    'set-hook -g after-set-option "select-window -t nowhere"',
    "sessions that need a client": "set -g destroy-unattached on",
    "a server that needs a client": "set -s exit-unattached on",
    "a slow start": "run-shell 'sleep 4'",
    "panes that stay": "set -g remain-on-exit on\nset -g base-index 1\nset -g pane-base-index 1",
}


def ours(world):
    return world.tmux("list-panes", "-aF#{@mailbus}", check=False).replace("hello", "").split()


@pytest.mark.parametrize("config", CONFIGS)
def test_delegates_run_under_any_configuration(world, held, config):
    (world.home / ".tmux.conf").write_text(CONFIGS[config] + "\n")
    statuses, runs = [], []
    for task in ("opens the session", "joins it"):
        statuses.append(world.delegate("held", task))
        runs.append(held.started())
    assert [one["state"] for one in world.json("status")] == ["running"] * 2
    runs[0].finish()
    assert world.outcome(statuses[0]["id"])["body"] == "the answer"
    world.mailbus("close", statuses[1]["id"])
    runs[1].ended()
    until(lambda: not ours(world), lambda: ours(world))


def test_a_session_that_ends_on_detaching_is_not_given_a_delegate(world, held):
    pane = world.tmux.open("cat")
    viewer = world.tmux.open("env", "-u", "TMUX", "tmux", "attach", "-t", pane)
    until(lambda: world.tmux("list-clients"))
    world.tmux("set-option", "-t", pane, "destroy-unattached", "on")
    status = world.delegate("held", "go", env=world.tmux.environment(pane))
    run = held.started()
    world.tmux("kill-pane", "-t", viewer)
    until(lambda: pane not in world.tmux("list-panes", "-aF#D").split())
    run.finish()
    assert world.outcome(status["id"])["body"] == "the answer"


def test_a_client_that_the_server_will_not_talk_to(world, held):
    real = os.path.realpath(shutil.which("tmux"))
    status = world.delegate("held", "from before the upgrade")
    run = held.started()
    (world.bin / "tmux").unlink()
    (world.bin / "tmux").write_text(
        f'#!/bin/sh\ncase "$1 $2" in *-V|*mailbus) exec {real} "$@";; esac\n'
        "echo server exited unexpectedly >&2; exit 1"
    )
    (world.bin / "tmux").chmod(0o755)
    world.at_exit(lambda: world.run(real, "-L", "mailbus", "kill-server", code=None))
    assert world.status(status["id"])["state"] == "unknown"
    run.finish()
    assert world.outcome(status["id"])["status"] == "done"
    later = world.delegate("held", "from after it")
    held.started().finish()
    assert world.outcome(later["id"])["status"] == "done"


def test_a_process_that_outlives_its_window_is_not_gone(world, held):
    status = world.delegate("held", "go")
    run = held.started()
    world.tmux("set-option", "-p", "-u", "-t", world.tmux.windows()[status["name"]], "@mailbus")
    assert world.status(status["id"])["state"] == "unknown"
    run.finish()
    assert world.outcome(status["id"])["status"] == "done"


def test_what_a_hook_types_into_a_new_window_is_not_taken_for_a_person(world, model, pi):
    typing = "send-keys 'source venv/bin/activate' Enter"
    (world.home / ".tmux.conf").write_text(f'set-hook -g after-new-session "{typing}"\n')
    world.agent("scout", "Look.")
    model.on("the job", "Done.")
    assert world.mailbus("delegate", "scout", "the job", "--wait").stdout == "Done.\n"
    until(lambda: not ours(world), "the window to close by itself")
