"""The pure rules of a session, under any order of events."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from mailbus.session.owed import TOOK_OVER, Owed
from mailbus.session.turns import How, Item, Turns, Urge

EVENTS = st.sampled_from([*Urge, "hand over", "refuse", "store", "type", "start", "end", "stop"])


@given(st.lists(EVENTS, max_size=60))
def test_every_item_is_stored_once_and_no_rule_of_waking_is_broken(events):
    turns, added, stored, woke = Turns(), [], [], Counter()
    for event in [*events, "end", "hand over", "store", "end", "hand over", "store"]:
        if isinstance(event, Urge):
            added.append(str(len(added)))
            turns.add(Item(added[-1], "", "", urge=event))
        elif event in ("hand over", "refuse"):
            was_stopped, persons_run = turns.just_stopped, turns.running and turns.person_typed
            how, items = turns.take()
            urges = {item.urge for item in items}
            assert not (persons_run and urges & {Urge.OWN_RUN, Urge.NEXT_RUN})
            if how is How.WAKE:
                assert urges != {Urge.QUIET} and not turns.running
                assert not was_stopped or urges == {Urge.NEXT_RUN}
            if event == "refuse" and items:
                turns.not_taken(items)
            elif how is How.WAKE:
                woke.update(item.key for item in items if item.urge is not Urge.QUIET)
        elif event == "store":
            stored += [turns.stored(key).key for key in list(turns.handed)]
        elif event == "type":
            turns.typed()
        elif event == "start":
            turns.started()
        else:
            turns.settled(stopped=event == "stop")
    assert sorted(stored) == sorted(added)
    assert set(woke.values()) <= {1}


def test_hops():
    turns = Turns()
    turns.add(Item("a", "", "", hops=3))
    turns.add(Item("b", "", "", hops=2))
    turns.take()
    turns.started()
    assert turns.hops == 3
    turns.typed()
    assert turns.hops == 0


MAIL = st.tuples(
    st.sampled_from("xy"), st.sampled_from(["request", "ask"]), st.sampled_from([1, 60])
)


@given(st.lists(MAIL | st.sampled_from(["done", "failed", "stopped"]), max_size=20))
def test_every_request_gets_exactly_one_answer(events):
    owed, asked, answered, held = Owed(), {}, [], set()
    for event in [*events, "done"]:
        if isinstance(event, tuple):
            for _ in range(event[2]):
                asked[request := str(len(asked))] = event[:2]
                owed.add(request, *event[:2])
            continue
        for answer in owed.settle(event, "text"):
            answered += answer.in_reply_to
            assert len(answer.in_reply_to) <= 50
            assert {asked[one][0] for one in answer.in_reply_to} == {answer.to}
            if event == "stopped":
                assert {asked[one][1] for one in answer.in_reply_to} == {"ask"}
            if held & set(answer.in_reply_to):
                assert answer.status == "done" and answer.body.startswith(TOOK_OVER)
        if event == "stopped":
            held |= owed.debts.keys()
    assert sorted(answered) == sorted(asked)
