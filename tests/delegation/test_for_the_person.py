"""What a parent's person is told on screen, and what its model can read again."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.delegation import texts
from tests.rig.claude import Claude
from tests.rig.codex import Codex
from tests.rig.formatter import Formatter
from tests.rig.model import Call, Gate
from tests.rig.pi import Pi
from tests.rig.world import until


@pytest.mark.parametrize(("rig", "command"), [(Pi, "/new"), (Claude, "/clear"), (Codex, "/new")])
def test_a_result_after_a_new_session_is_pointed_out(world, model, held, rig, command):
    parent = rig(world, model).terminal()
    status = world.delegate("held", "go", "--as", parent.address)
    run = held.started()
    parent.submit(command)
    until(lambda: not parent.presence, "the session to be replaced")
    run.finish("the finding")
    parent.wait_for(f"mailbus wait {status['id'][:8]}")
    assert not model.seen("the finding")
    until(lambda: parent.address not in world.brokers(), "the earlier session's broker to end")


def test_a_failed_post_edit_command_reaches_the_parents_screen_and_no_model(world, model, pi):
    formatter = Formatter(world)
    world.agent("builder", "Build.")
    model.on("[delegate] Task", pi.write_file("a.py", "x"))
    parent = pi.rpc()
    parent.submit("/delegate builder --label one go")
    formatter.started().release(code=2, output="cannot parse a.py")
    assert parent.notice("cannot parse a.py").startswith("builder-one: post-edit")
    model.wait_for("[delegate] Result from")
    assert not model.seen("cannot parse")


def test_a_codex_delegate_stays_while_a_person_looks_at_it(world, model):
    Codex(world, model)
    world.agent("scout", "Look.", host="codex")
    gate = model.on("the job", Gate())
    status = world.delegate("scout", "the job")
    gate.reached()
    viewer = world.tmux.open("env", "-u", "TMUX", "mailbus", "open", status["id"])
    until(lambda: world.tmux("list-clients"))
    world.tmux.type(viewer, "half a line")
    gate.open()
    world.outcome(status["id"])
    world.mailbus("resume", status["id"], "still there?", "--wait")
    assert "half a line" in world.tmux.screen(viewer)
    world.tmux("kill-pane", "-t", viewer)
    until(lambda: not world.tmux.windows(), "auto-exit, once nobody looks")


def test_a_model_reads_a_long_answer_again_in_pages(world, model, pi):
    world.agent("long", command=["sh", "-c", "seq 12000"])
    parent = pi.rpc()
    parent.submit("/delegate long --label one go")
    model.wait_for("[delegate] Result from")
    parent.wait_until_idle()
    model.on("read it", Call("delegation_status", {"id": "long-one"}))
    model.on("give page 2", Call("delegation_status", {"id": "long-one", "page": 2}))
    parent.run("read it")
    pages = [model.wait_for(f"page {number} of 2").new for number in (1, 2)]
    assert all(len(page.encode()) <= 32 * 1024 for page in pages)
    assert "".join(p.partition("\n\n")[2] for p in pages).split() == [*map(str, range(1, 12001))]


@given(st.text("aé🙂", min_size=1, max_size=7), st.integers(1, 20_000))
def test_pages_join_to_the_whole(piece, count):
    body = piece * count
    last = int(re.search(r"of (\d+)", texts.answer_page(body, 1))[1])
    pages = (texts.answer_page(body, number) for number in range(1, last + 1))
    assert "".join(page.partition("\n\n")[2] for page in pages) == body
