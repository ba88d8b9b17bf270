"""When a run ends and what it answers, decided with no host."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.session import runs
from broker.session.protocol import Step, Work
from broker.session.runs import Outcome, Runs

TOOL, FINISHED, CUT, DROPPED, ASKED = map(Step, ("tool", "finished", "cut", "dropped", "asked"))
HELPER, NEWS = Work("h", "helper"), Work("n", "news")
SERVER, TERMINAL = Work("j", "job", "npm run\ndev"), Work("p", "process", "npm start")
STILL = "\n\n[Still running in the background: npm run dev]"


def turn(state, *steps, status="done", work=(), prompted=False, error=""):
    state.turn_began(prompted=prompted)
    state.work = work
    state.turn_ended(status, [Step("said", s) if isinstance(s, str) else s for s in steps], error)
    return state


def outcome(state, now=0, is_owed=True):
    return state.decide(now, is_owed=is_owed)[:2]


@pytest.mark.parametrize(
    ("steps", "answer"),
    [
        (["Let me look.", TOOL, "Found."], "Found."),
        (["One.", "Two."], "One.\n\nTwo."),
        (["The be", CUT, "ginning, the ", CUT, "end."], "The beginning, the end."),
        (["Report.", FINISHED, "Linting.", TOOL, "Clean."], "Report.\n\nClean."),
        (["Report.", FINISHED, "", FINISHED], "Report."),
        (["Half a rep", DROPPED, "A report."], "A report."),
        (["Half a rep", CUT, DROPPED, "A report."], "A report."),
        ([TOOL, ASKED, "Done as you allowed."], "Done as you allowed."),
    ],
)
def test_the_answer(steps, answer):
    assert outcome(turn(Runs(), *steps)) == ("done", answer)


@pytest.mark.parametrize("steps", [[], [""], [" \n"], [TOOL], [TOOL, ASKED, "", FINISHED]])
def test_a_blank_answer_fails_only_one_who_waits_for_it(steps):
    assert outcome(turn(Runs(), *steps)) == ("failed", runs.NO_ANSWER)
    assert outcome(turn(Runs(), *steps), is_owed=False) == ("done", "")


def test_what_was_said_before_a_tool_is_no_answer_but_is_not_lost():
    status, text = outcome(turn(Runs(), "Let me look.", TOOL, ""))
    assert status == "failed" and text.startswith(runs.NO_ANSWER) and text.endswith("Let me look.")


def test_an_answer_that_ends_at_the_output_limit_fails_with_all_of_it():
    status, text = outcome(turn(Runs(), "One ", CUT, "two", CUT))
    assert status == "failed" and text.startswith(runs.OUT_OF_TOKENS) and text.endswith("One two")


def test_a_question_after_which_the_model_is_not_asked_again_is_a_stop():
    assert outcome(turn(Runs(), "I will.", TOOL, ASKED, TOOL)) == ("stopped", "I will.")


def test_a_helper_is_waited_for_and_its_findings_replace_a_remark():
    state = turn(Runs(), "I am waiting for my helper.", work=[HELPER])
    assert state.decide(1e9, is_owed=False) == math.inf
    state.work = [NEWS]
    assert state.decide(50, is_owed=True) == 50 + runs.PATIENCE["news"]
    assert outcome(turn(state, "42."), 51) == ("done", "42.")


def test_a_remark_is_no_answer_when_a_helpers_report_gets_a_blank_one():
    status, text = outcome(turn(turn(Runs(), "Waiting.", work=[HELPER]), "", FINISHED))
    assert status == "failed" and text.startswith(runs.NO_ANSWER) and text.endswith("Waiting.")


@pytest.mark.parametrize(
    ("first", "work", "prompted"),
    [
        ("A report\nof two lines.", HELPER, False),
        ("The sum is 42, and the server is up.", SERVER, False),
        ("42.", SERVER, True),
        ("Do not merge: it logs the token.", HELPER, False),
        ("No.", SERVER, False),
        ("I am waiting for the tests, but do not merge.", HELPER, False),
    ],
)
def test_a_later_turn_does_not_cost_a_run_its_report(first, work, prompted):
    state = turn(turn(Runs(), first, work=[work]), "It has ended.", prompted=prompted)
    assert outcome(state) == ("done", f"{first}\n\nIt has ended.")


def test_a_server_is_waited_for_once_and_only_while_an_answer_is_owed():
    assert outcome(turn(Runs(), "Up.", work=[SERVER]), is_owed=False) == ("done", "Up." + STILL)
    state = turn(Runs(), "Up.", work=[SERVER])
    end = state.decide(0, is_owed=True)
    assert 0 < end <= 25
    assert turn(state, "", work=[SERVER]).decide(5, is_owed=True) == end
    assert state.decide(end, is_owed=True) == Outcome("done", "Up." + STILL)
    assert outcome(turn(state, "Next.", work=[SERVER], prompted=True), end)[1] == "Next." + STILL
    state.work = [NEWS]
    assert turn(state, "Down.").decide(99, is_owed=False) == Outcome("done", "Down.", "Down.")
    assert outcome(turn(Runs(), "Up.", work=[TERMINAL]))[1].endswith("npm start]")


def test_an_interruption_is_no_stop():
    state = turn(Runs(), "Looking.", TOOL, status="interrupted")
    assert state.decide(0, is_owed=True) == runs.PATIENCE["news"]
    assert outcome(turn(state, "Found."), 1) == ("done", "Found.")
    for steps, expected in (
        ([TOOL], ("failed", runs.INTERRUPTED)),
        (["A", FINISHED], ("done", "A")),
    ):
        assert (
            outcome(state, turn(state, *steps, status="interrupted").decide(0, is_owed=True))
            == expected
        )


def test_a_turn_that_is_reported_twice_answers_once():
    state = turn(Runs(), "A\nreport.", work=[SERVER])
    assert outcome(turn(state, "A\nreport.")) == ("done", "A\nreport.")


STEPS = st.lists(
    st.sampled_from([TOOL, FINISHED, CUT, DROPPED, ASKED, "", " ", "word"]), max_size=6
)
TURNS = st.tuples(st.sampled_from(["done", "done", "failed", "stopped", "interrupted"]), STEPS)
WORK = st.lists(st.sampled_from([HELPER, NEWS, SERVER, TERMINAL]), unique=True)


@given(st.lists(TURNS | WORK | st.booleans() | st.floats(0, 30), max_size=30))
def test_every_run_ends_once_and_done_is_true(events):
    state, now, is_open, status = Runs(), 0.0, False, None
    for event in [*events, ("done", []), [], 30.0]:
        if isinstance(event, bool):
            state.turn_began(prompted=event)
            is_open = True
        elif isinstance(event, tuple):
            turn(state, *event[1], status=(status := event[0]), work=state.work)
            is_open = True
        elif isinstance(event, list):
            state.work = event
        else:
            now += event
        verdict = state.decide(now, is_owed=True)
        if not isinstance(verdict, Outcome):
            assert verdict > now
            assert not (state.is_resting and status in ("failed", "stopped"))
            assert verdict <= now + 25 or HELPER in state.work or not state.is_resting
            continue
        assert is_open and not state.in_turn
        is_open = False
        if verdict.status == "done":
            assert "word" in verdict.text and HELPER not in state.work
            assert ("Still running" in verdict.text) == bool({SERVER, TERMINAL} & {*state.work})
        assert verdict.status != "failed" or verdict.text
        assert status not in ("failed", "stopped") or verdict.status == status
        assert status != "interrupted" or verdict.status != "stopped"
    assert not is_open


@given(st.lists(st.tuples(STEPS, WORK, st.booleans()), min_size=1, max_size=5))
def test_no_report_is_lost_whatever_follows_it(turns):
    state, reports = Runs(), [f"Report {n},\nin full." for n in range(len(turns))]
    for report, (steps, work, prompted) in zip(reports, turns, strict=True):
        turn(state, report, FINISHED, *steps, work=[HELPER, *work], prompted=prompted)
    _, text = outcome(turn(state, "The end."))
    assert [text.count(report) for report in reports] == [1] * len(reports)
    assert sorted(reports, key=text.index) == reports
