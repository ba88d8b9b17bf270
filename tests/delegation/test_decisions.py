"""The pure parts of delegation: states, auto-exit and the `/delegate` line."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.delegation import slash
from broker.delegation.model import Task
from broker.session.auto_exit import AutoExit
from mailbus.errors import Refused

FACTS = {"launched_at": 1.0, "vanished": True, "status": "done", "closed": True}
RANK = ["queued", "running", "closed-without-result", "done", "closed"]


@given(st.permutations(list(FACTS)), st.booleans())
def test_a_new_fact_never_lowers_the_state(order, reachable):
    task, highest = Task("r", 0, announce=True), 0
    for fact in order:
        setattr(task, fact, FACTS[fact])
        highest = max(highest, list(FACTS).index(fact) + 1)
        expected = "unknown" if highest == 1 and not reachable else RANK[highest]
        assert task.state(reachable=reachable) == expected


def test_a_late_result_is_news_again():
    task = Task("r", 0, announce=True, launched_at=1, vanished=True)
    task.told = task.news
    assert not task.is_untold
    task.status = "done"
    assert task.is_untold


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
