"""What git puts in a checkout is no edit, and an edit stays one wherever git takes it."""

import pytest

from tests.fence.conftest import in_loop

# `other` and `main` have parted: each changed one end of both.py, and they clash in clash.py.
# `ahead` is main and one commit. A person has left dirty.py and notes.py uncommitted.
HISTORY = """
git config --global user.name t; git config --global user.email t@example.org
git config --global core.editor true
for name in a b c dirty clash; do echo $name > $name.py; done; seq 20 > both.py
git add .; git commit -qm start
git switch -qc other; echo other >> a.py; echo other > new.py; echo other >> both.py
git add .; git commit -qm other
git switch -qc clash; echo theirs > clash.py; git commit -qam clash
git switch -q main; (echo main; seq 20) > both.py; echo ours > clash.py; git commit -qam main
git switch -qc ahead; echo ahead >> b.py; git commit -qam ahead; git switch -q main
"""
DIRT = "echo person >> dirty.py; echo person > notes.py"
COMMIT = "echo agent >> c.py; git commit -qm agent c.py"
RESOLVE = "echo resolved > clash.py; git add clash.py"


class Repository:
    def __init__(self, checkout):
        self.checkout, self.cwd = checkout, checkout.path
        self.log = checkout.world.path / "passed"
        checkout.set(post_edit=f'printf "%s\\n" "$@" >> {self.log}')
        self.sh(HISTORY)

    def sh(self, script):
        self.checkout.world.run("sh", "-ec", script, cwd=self.cwd)

    async def passed(self, script, by_tool=()):
        """The files that the command gets after a run of this script, in a new session."""
        self.log.write_text("")
        session = await self.checkout.session(cwd=self.cwd)
        await session.begin()
        for path in by_tool:
            (self.cwd / path).write_text("by tool\n")
            session.tool_edited(path)
        self.sh(script)
        await session.run_settled()
        await session.opened()
        assert session.notices == []
        return " ".join(line.removeprefix("./") for line in self.log.read_text().splitlines())


@pytest.fixture
def repository(checkout):
    return Repository(checkout)


@pytest.mark.parametrize(
    "script",
    [
        "git checkout other",
        "git switch other; git switch main",
        "git pull --ff-only . ahead",
        "git merge other",
        "git merge --no-commit other; git commit",
        "git merge --squash ahead; git commit",
        "git rebase --autostash other",
        "git reset --hard other",
        "git switch ahead; git reset main",
        "git restore --source other a.py new.py",
        "git checkout other -- a.py; git commit -m taken",
        "echo agent >> a.py; git restore a.py",
        "git stash -u; git switch other; git switch main; git stash pop",
        "git cherry-pick other",
        "git cherry-pick -n ahead",
        "git revert HEAD",
        "git merge clash || git merge --abort",
        f"git switch -c work; {COMMIT}; git switch main",
    ],
)
@in_loop
async def test_what_git_put_there_is_no_edit(checkout, repository, script):
    repository.sh(DIRT)
    assert await repository.passed(f"{script}; echo agent > mine.py") == "mine.py"


@pytest.mark.parametrize(
    "script",
    [
        COMMIT,
        f"{COMMIT}; git switch other; git switch main",
        f"{COMMIT}; git commit --amend -m again",
        f"{COMMIT}; git rebase other",
        f"{COMMIT}; git reset HEAD~",
        f"{COMMIT}; git update-ref refs/remotes/origin/main HEAD",
        f"git switch -c work; {COMMIT}; git switch other; git cherry-pick work",
        "echo agent >> c.py; git commit -a --amend; git switch other; git switch main",
        "echo agent >> c.py; git commit -a --fixup HEAD; git rebase -i --autosquash HEAD~2",
        "echo agent >> c.py; git stash; git merge other; git stash apply",
        "cp a.py c.py; git add c.py",
        "git update-index --assume-unchanged c.py; echo agent >> c.py",
    ],
)
@in_loop
async def test_an_edit_counts_wherever_git_takes_it(checkout, repository, script):
    assert await repository.passed(script) == "c.py"


@in_loop
async def test_a_tools_edit_counts_unless_git_undid_it(checkout, repository):
    script = "git restore b.py; git commit -am agent; git rebase other"
    assert await repository.passed(script, by_tool=["b.py", "c.py"]) == "c.py"


@in_loop
async def test_an_older_stash_is_no_edit(checkout, repository):
    repository.sh(f"{DIRT}; git stash -u")
    assert await repository.passed("git stash pop") == ""


@pytest.mark.parametrize(
    "setting",
    [
        "git config core.autocrlf true",
        "git config filter.up.smudge 'tr a-z A-Z'; git config filter.up.clean 'tr A-Z a-z';"
        "echo '*.py filter=up' > .git/info/attributes",
        "git config core.logAllRefUpdates false; rm -r .git/logs",
        "git config status.showUntrackedFiles no; git config status.branch true;"
        "git config color.ui always; git config log.showSignature true",
        "git worktree add -f ../linked main",
    ],
    ids=["autocrlf", "a filter", "no reflog", "display", "a linked worktree"],
)
@in_loop
async def test_in_any_kind_of_checkout(checkout, repository, setting):
    repository.sh(setting)
    if "linked" in setting:
        repository.cwd = checkout.world.path / "linked"
    repository.sh(DIRT)
    script = f"""git stash -u; git merge other; {COMMIT}; git stash pop
        git restore --source ahead b.py; echo agent > ':odd [name].py'"""
    assert await repository.passed(script) == ":odd [name].py c.py"


@pytest.mark.parametrize(
    ("begin", "finish"),
    [
        ("git merge clash", "git commit"),
        ("git rebase clash", "git rebase --continue"),
        ("git cherry-pick clash", "git cherry-pick --continue"),
        ("git revert clash", "git revert --continue"),
        ("git format-patch -1 --stdout clash | git am -3", "git am --continue"),
    ],
    ids=["merge", "rebase", "cherry-pick", "revert", "am"],
)
@in_loop
async def test_edits_wait_for_an_unfinished_operation(checkout, repository, begin, finish):
    before = "echo agent > made.py; git add made.py; git commit -m agent"
    assert await repository.passed(f"{before}; ! {begin}") == ""
    assert await repository.passed(RESOLVE, by_tool=["tool.py"]) == ""
    repository.sh(finish)
    passed = set((await repository.passed("true")).split())
    # A rebase's commit does not show which of its files git merged, and which were resolved.
    merged = {"both.py"} if "rebase" in begin else set()
    assert passed - merged == {"clash.py", "made.py", "tool.py"}
    assert await repository.passed("true") == ""


@in_loop
async def test_an_aborted_operation_leaves_only_the_earlier_edits(checkout, repository):
    assert await repository.passed(f"{COMMIT}; ! git rebase clash; {RESOLVE}") == ""
    assert await repository.passed("git rebase --abort") == "c.py"


@in_loop
async def test_a_queued_job_waits_for_a_merge_that_began_meanwhile(checkout, repository, formatter):
    session = await checkout.session()
    await checkout.run(session, "first.py")
    held = formatter.started()
    await checkout.run(session, "second.py")
    repository.sh("! git merge clash")
    held.release()
    await session.opened()
    assert not formatter.is_waiting()
    repository.sh("git merge --abort")
    await checkout.run(session)
    assert formatter.started().files == ["./second.py"]
