"""The pure parts of delegation: auto-exit and the `/delegate` line."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.delegation import slash
from broker.session.auto_exit import AutoExit
from mailbus.errors import Refused


@given(
    st.booleans(), st.lists(st.sampled_from(["type", "/auto-exit", "done", "failed", "stopped"]))
)
def test_a_window_that_a_person_holds_never_closes(enabled, events):
    rule, is_theirs = AutoExit(enabled), False
    for event in events:
        if event == "type":
            assert rule.take_over() == (enabled and not is_theirs)
            is_theirs = True
        elif event == "/auto-exit":
            rule.hand_back()
            enabled, is_theirs = True, False
        else:
            assert not rule.run_ended(event, has_work=True)
            assert rule.run_ended(event, has_work=False) == (
                event == "done" and enabled and not is_theirs
            )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('scout don\'t  "touch"\nthis --label x', {"task": 'don\'t  "touch"\nthis --label x'}),
        ("scout --label=a --no-auto-exit go", {"label": "a", "auto_exit": False, "task": "go"}),
        ("--model p/m scout --cwd 'a b' go", {"model": "p/m", "cwd": "a b", "task": "go"}),
        ("scout -- --help me", {"task": "--help me"}),
    ],
)
def test_the_line(line, expected):
    assert slash.parse(line) == {"agent": "scout", **expected}


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("scout", "Give an agent and a task"),
        ("scout --lable x go", "Did you mean --label"),
        ("scout --label", "needs a value"),
        ("scout --label --model m go", "needs a value"),
    ],
)
def test_bad_lines(line, says):
    with pytest.raises(Refused, match=says):
        slash.parse(line)


def test_completion():
    agents = {"scout": "Finds", "tester": "Tests"}
    assert slash.complete("sc", agents) == [("scout ", "Finds")]
    assert [line for line, _ in slash.complete("scout --la", agents)] == ["scout --label "]
    assert slash.complete("scout --label x --la", agents) == []
    assert slash.complete("scout fix it --la", agents) == []


@given(
    st.lists(
        st.sampled_from(["a", " ", "--", "label", "=", "'", '"', "\n", "auto-exit"])
        | st.text(max_size=2)
    )
)
def test_any_line_is_read_or_refused_and_the_task_is_kept(pieces):
    line = "".join(pieces)
    slash.complete(line, {"a": ""})
    with suppress(Refused):
        assert line.rstrip().endswith(slash.parse(line)["task"])
