"""Which changes schedule the command, and with which arguments."""

import errno
import os
import sys
import threading

import pytest

from broker.workspace.fence import arguments
from broker.workspace.fence.schedule import LAST_ROUND
from broker.workspace.fence.tree import Tree
from mailbus import system
from tests.fence.conftest import in_loop
from tests.rig.formatter import MARK

BY_EVENTS_OR_TIMES = [True, False] if system.HAS_INOTIFY else [False]


@pytest.fixture(params=BY_EVENTS_OR_TIMES, ids=lambda events: "events" if events else "times")
def either_way(request, monkeypatch):
    monkeypatch.setattr(system, "HAS_INOTIFY", request.param)


async def formatted(session, formatter, **release):
    held = formatter.started()
    held.release(**release)
    await session.opened()
    return held.files


async def assert_nothing_ran(session, formatter):
    assert session.footer == ""
    await session.opened()
    assert not formatter.is_waiting()
    assert session.notices == []


@in_loop
async def test_edits_by_any_means_run_it_once_at_the_end(checkout, formatter, either_way):
    checkout.write("old.py", "src/a.py", "src/moved.py", "gone.py")
    session = await checkout.session(cwd=checkout.path / "src")
    await session.begin()
    checkout.write("src/a.py", "new/deep/b.py", "tool.py")
    session.tool_edited("../tool.py")
    checkout.world.run("sh", "-c", "mv src/moved.py c.py; echo >> gone.py; rm gone.py")
    assert checkout.is_open()
    await session.run_settled()

    held = formatter.started()
    assert held.files == [
        "./c.py",
        "./new/deep/b.py",
        "./src/a.py",
        "./tool.py",
    ]
    assert held.cwd == str(checkout.path)
    assert held.group == checkout.status()["pid"] != os.getpgrp()
    held.release()
    await session.opened()
    assert (checkout.path / "src/a.py").read_text() == "x\n" + MARK

    await checkout.run(session, "new/deep/b.py")
    assert await formatted(session, formatter) == ["./new/deep/b.py"]


@in_loop
async def test_ignored_files_git_and_links_do_not_count(checkout, formatter, either_way):
    checkout.write(".gitignore", text="node_modules/\nbuild/\n*.log\n")
    checkout.write("build/kept.py", "logs/a.log", "vendor/.git/HEAD")
    checkout.world.run("git", "add", "-f", "build/kept.py")
    session = await checkout.session()
    await session.begin()
    checkout.write("a/node_modules/m/i.js", "b.log", ".git/x", "build/out.py", "vendor/v.py")
    checkout.write("../outside.py", "build/kept.py", "logs/real.py")
    (checkout.path / "link.py").symlink_to("../outside.py")
    for path in ("b.log", "link.py", ".git/x", "../outside.py", "missing.py"):
        session.tool_edited(path)
    await session.run_settled()
    assert await formatted(session, formatter) == ["./build/kept.py", "./logs/real.py"]


def test_ignored_trees_are_never_entered(checkout):
    checkout.write(".gitignore", text="node_modules\n")
    checkout.write("node_modules/a/i.js", "app/node_modules/b/i.js", "app/src/m.js", "mail/u/new/1")
    entered = []
    tree = Tree(str(checkout.path), checkout.world.env, str(checkout.path / "mail"))
    assert sorted(tree.walk(entered.append)) == [".gitignore", "app/src/m.js"]
    assert entered == ["", "app", "app/src"]


@in_loop
async def test_a_folder_counts_once_it_is_no_longer_ignored(checkout, formatter):
    checkout.write(".gitignore", "gen/a.py", text="gen\n")
    session = await checkout.session()
    checkout.write(".gitignore", text="")
    await checkout.run(session, "gen/a.py")
    assert await formatted(session, formatter) == ["./gen/a.py"]


@in_loop
async def test_only_a_writing_runs_own_time_counts(checkout, formatter, either_way):
    session = await checkout.session()
    await checkout.run(session, "a.py")
    await formatted(session, formatter, also=["stray.py"])
    checkout.write("between.py")
    await checkout.run(session)
    await assert_nothing_ran(session, formatter)

    await session.run_started()
    session.tool_called(read_only=True)
    checkout.write("by-a-person.py")
    await session.run_settled()
    await assert_nothing_ran(session, formatter)
    await checkout.run(session)
    await assert_nothing_ran(session, formatter)


@in_loop
async def test_an_edit_before_the_watch_is_ready_counts(checkout, formatter, monkeypatch):
    edited, walk = threading.Event(), Tree.walk
    monkeypatch.setattr(Tree, "walk", lambda *given: edited.wait() and walk(*given))
    session = await checkout.session(ready=False)
    await session.begin()
    checkout.write("early.py")
    edited.set()
    await session.run_settled()
    assert await formatted(session, formatter) == ["./early.py"]


@in_loop
async def test_outside_git_every_file_counts(checkout, formatter):
    plain = checkout.world.path / "plain"
    plain.mkdir()
    session = await checkout.session(cwd=plain)
    await checkout.run(session, "../plain/a/b.py")
    assert await formatted(session, formatter) == ["./a/b.py"]


@in_loop
async def test_globs_choose_the_files_and_none_means_no_run(checkout, formatter):
    checkout.set(post_edit_files="*.py, web/**/*.js")
    session = await checkout.session()
    await checkout.run(session, "notes.md", "a.js")
    await assert_nothing_ran(session, formatter)
    await checkout.run(session, "notes.md", "d/a.py", "web/a.js", "web/x/b.js")
    assert await formatted(session, formatter) == ["./d/a.py", "./web/a.js", "./web/x/b.js"]


@in_loop
async def test_odd_names_stay_names(checkout, formatter):
    names = ["-rf", "a b", "new\nline", "$(touch x)", "*", "'\"", ":(top)a", ":!x/y", "é", "a\\b"]
    if sys.platform == "linux":
        names.append(os.fsdecode(b"\xff.py"))
    session = await checkout.session()
    await checkout.run(session, *names)
    assert await formatted(session, formatter) == [f"./{name}" for name in sorted(names)]


@in_loop
async def test_ten_thousand_files_go_in_batches(checkout):
    checkout.set(post_edit='printf "%s\\n" "$@" >> ../names; echo $# >> ../counts')
    session = await checkout.session()
    names = [f"a-source-file-with-a-long-name-{number:05}.py" for number in range(10_000)]
    await checkout.run(session, *names)
    await session.opened()
    assert (checkout.world.path / "names").read_text().split() == [f"./{one}" for one in names]
    assert len((checkout.world.path / "counts").read_text().split()) > 1


def test_a_command_that_takes_no_files_starts_once():
    assert list(arguments.batches("make fmt", ["n" * 200] * 10_000)) == [[]]
    assert list(arguments.batches("make fmt", [])) == []
    assert list(arguments.batches('for f; do fmt "$f"; done', ["a"])) == [["./a"]]


@in_loop
async def test_ruff_format(checkout):
    checkout.set(post_edit='ruff format "$@"', post_edit_files="*.py")
    checkout.world.env["PATH"] += f":{os.path.dirname(sys.executable)}"
    checkout.write("untouched.py", text="y  =  2\n")
    session = await checkout.session()
    await session.begin()
    checkout.write("a.py", "notes.txt", text="x  =  {'a':1}\n")
    await session.run_settled()
    await session.opened()
    assert (checkout.path / "a.py").read_text() == 'x = {"a": 1}\n'
    assert (checkout.path / "untouched.py").read_text() == "y  =  2\n"
    assert session.notices == []


@in_loop
async def test_two_sessions_share_one_set_of_changes(checkout, formatter, either_way):
    first, second = await checkout.session(), await checkout.session()
    await first.begin()
    await second.begin()
    checkout.write("shell.py", "theirs.py", "again.py")
    second.tool_edited("theirs.py")
    await first.run_settled()
    held = formatter.started()
    assert held.files == ["./again.py", "./shell.py"]
    held.release(touch=False)
    await second.opened()

    checkout.write("again.py")
    await second.run_settled()
    assert await formatted(first, formatter) == ["./again.py", "./theirs.py"]


@pytest.mark.parametrize("ends_first", ["the command", "the run"])
@in_loop
async def test_what_another_run_writes_meanwhile_is_formatted_afterwards(
    checkout, formatter, either_way, ends_first
):
    first, second = await checkout.session(), await checkout.session()
    await second.begin()
    await checkout.run(first, "a.py", "shared.py")
    held = formatter.started()
    checkout.write("b.py", "shared.py")
    if ends_first == "the run":
        await second.run_settled()
    held.release(touch=False)
    if ends_first == "the command":
        await first.opened()
        await second.run_settled()
    assert await formatted(second, formatter) == ["./b.py", "./shared.py"]


@in_loop
async def test_sessions_that_always_overlap_do_not_feed_each_other(checkout):
    checkout.set(post_edit='echo >> ../starts; for f in "$@" new-$$; do echo >> "$f"; done')
    sessions = [await checkout.session(), await checkout.session()]
    for session in sessions:
        await session.begin()
    checkout.write("a.py")
    for session in sessions * LAST_ROUND:
        await session.run_renewed()
        session.tool_called(read_only=False)
        await session.opened()
    assert (checkout.world.path / "starts").read_text() == "\n" * (1 + LAST_ROUND)


if system.HAS_INOTIFY:
    from watchdog.observers.inotify_c import InotifyFD

    @in_loop
    async def test_a_moved_folders_files_count_and_stay_watched(checkout, formatter):
        checkout.write("box/deep/in.py")
        session = await checkout.session()
        await session.begin()
        os.rename("box", "bin")
        await session.run_settled()
        assert await formatted(session, formatter) == ["./bin/deep/in.py"]
        await checkout.run(session, "bin/deep/new.py")
        assert await formatted(session, formatter) == ["./bin/deep/new.py"]

    @in_loop
    async def test_complete_events_spare_the_walk(checkout, formatter, monkeypatch):
        checkout.write("src/a.py")
        session = await checkout.session()
        monkeypatch.delattr(Tree, "walk")
        await checkout.run(session, "src/a.py")
        assert await formatted(session, formatter) == ["./src/a.py"]

    @in_loop
    async def test_lost_events_are_made_up_from_file_times(
        checkout, formatter, monkeypatch, caplog
    ):
        reading, read = threading.Event(), InotifyFD._read_event_buffer

        def read_later(*given, **options):
            reading.wait()
            return read(*given, **options)

        monkeypatch.setattr(InotifyFD, "_read_event_buffer", read_later)
        checkout.write("a.py", "b.py")
        session = await checkout.session()
        await session.begin()
        with open("/proc/sys/fs/inotify/max_queued_events") as limit:
            for _ in range(int(limit.read())):
                os.utime("a.py")
                os.utime("b.py")
        checkout.write("lost.py")
        reading.set()
        await session.run_settled()
        assert await formatted(session, formatter) == ["./a.py", "./b.py", "./lost.py"]
        assert "overflowed" in caplog.text

    @in_loop
    async def test_the_watch_limit_is_made_up_from_file_times(checkout, formatter, monkeypatch):
        add = InotifyFD.add_callback

        def add_few(self, path, *rest):
            if path.endswith(b"/deep"):
                raise OSError(errno.ENOSPC, "inotify watch limit reached")
            return add(self, path, *rest)

        monkeypatch.setattr(InotifyFD, "add_callback", add_few)
        checkout.write("deep/a.py", "deep/b.py")
        session = await checkout.session()
        await checkout.run(session, "deep/a.py")
        assert await formatted(session, formatter) == ["./deep/a.py"]
