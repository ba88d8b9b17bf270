"""What a launch takes, declared once for the tool, `/delegate` and the command line."""

from mailbus.tools import Parameter

AGENT = Parameter("agent", required=True)
TASK = Parameter("task", "The whole job: the delegate sees nothing else", required=True)
ID = Parameter("id", required=True)

OPTIONS = (
    Parameter("model", "Model, in place of the agent's"),
    Parameter("thinking", "Thinking level, likewise"),
    Parameter("label", "Names the window AGENT-LABEL"),
    Parameter("auto_exit", "Quit once the result is sent", "boolean"),
    Parameter("cwd", "Folder to work in"),
    Parameter("worktree", "Work in a git worktree on this new branch"),
    Parameter("deadline", "Stop it after this many seconds", "number"),
    Parameter("on", "Pool of other machines to run it on"),
)
LAUNCH = (AGENT, TASK, *OPTIONS)

PLACEHOLDERS = {
    "model": "M",
    "thinking": "L",
    "label": "NAME",
    "cwd": "DIR",
    "worktree": "BRANCH",
    "deadline": "SECONDS",
    "on": "POOL",
}


def flag(parameter: Parameter, *, negated: bool = False) -> str:
    return f"--{'no-' if negated else ''}{parameter.name.replace('_', '-')}"
