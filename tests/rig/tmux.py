"""A world's private tmux server. TMUX_TMPDIR makes it that world's default server too."""

import os
import shutil
import subprocess

_TMUX = shutil.which("tmux")


class Tmux:
    def __init__(self, world):
        self._world = world
        self.socket = world.path / f"tmux-{os.getuid()}/default"
        self.socket.parent.mkdir(mode=0o700)

    def __call__(self, *args, check=True, env=None):
        done = subprocess.run(
            [_TMUX, "-u", "-f", "/dev/null", "-S", self.socket, *args],
            env=self._world.env | (env or {}),
            cwd=self._world.project,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.rstrip("\n")

    def open(self, *command, env=None):
        """Run a command in a session of its own, and return its pane."""
        values = [f"{name}={value}" for name, value in (self._world.env | (env or {})).items()]
        values = [value for value in values if not value.startswith("TERM=")]
        size = ["-x", "160", "-y", "50"]
        return self("new-session", "-d", "-P", "-F", "#{pane_id}", *size, "env", *values, *command)

    def windows(self):
        """Each window's pane, by the window's name."""
        rows = self("list-panes", "-a", "-F", "#{pane_id} #{window_name}", check=False)
        return {row.partition(" ")[2]: row.partition(" ")[0] for row in rows.splitlines()}

    def pid(self, pane):
        return int(self("display-message", "-p", "-t", pane, "#{pane_pid}"))

    def environment(self, pane):
        """The variables that make a command act as if it ran in that pane."""
        return {"TMUX": f"{self.socket},0,0", "TMUX_PANE": pane}

    def screen(self, pane):
        return self("capture-pane", "-p", "-J", "-S", "-", "-t", pane, check=False)

    def type(self, pane, text):
        self("send-keys", "-t", pane, "-l", "--", text)

    def press(self, pane, key):
        self("send-keys", "-t", pane, key)

    def stop(self):
        self("kill-server", check=False)
