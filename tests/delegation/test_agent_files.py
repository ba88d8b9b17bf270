"""Agent files as people write them, for mailbus and for other programs."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker import hosts
from broker.agents import agent as agent_file
from mailbus.errors import Refused

FILES = Path(__file__).parent / "agent_files"


def load(path):
    return agent_file.load(path.stem, str(path), "pi", hosts.NAMES)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")

    def read(text, name="a.md"):
        (folder / name).write_bytes(text.encode())
        return load(folder / name)

    return read


def test_the_sample_files(world):
    listed = world.mailbus("agents", "--agents", FILES)
    assert "unclosed.md cannot be used: its header never closes" in listed.stderr
    assert "wide.md cannot be used: it is not UTF-8" in listed.stderr
    agents = {one["name"]: one for one in world.json("agents", "--agents", FILES)}
    assert "Pi is not on PATH" in agents["classic"].pop("problem")
    assert agents["classic"] == {
        "name": "classic",
        "description": "Finds where things are defined",
        "host": "pi",
        "model": "local/m1",
        "thinking": "low",
        "auto_exit": True,
        "tools": None,
        "exclude_tools": ["edit", "write"],
        "path": str(FILES / "classic/AGENT.md"),
    }
    assert (agents["bare"]["model"], agents["bare"]["thinking"]) == (None, None)
    assert agents["notepad"]["description"] == "Prüft Übersetzungen"
    assert agents["notepad"]["exclude_tools"] == ["edit", "write"]
    assert (agents["unthinking"]["thinking"], agents["unthinking"]["auto_exit"]) == ("off", False)
    assert agents["colon"]["description"].endswith('red?"\\nassistant: "I will look"')
    assert (agents["colon"]["model"], agents["colon"]["tools"]) == (None, ["read", "grep"])
    assert agents["gateway"]["model"] == "gateway/vendor/big-2:8b"
    assert load(FILES / "gateway.md").body == "Above the rule.\n\n---\n\nBelow the rule."
    assert load(FILES / "lists.md").tools == ("Read", "Bash(git log:*)", "Agent(a, b)")
    assert load(FILES / "lists.md").description == "Reads logs and nothing else"


@pytest.mark.parametrize(
    "lines",
    [
        "exclude-tools: edit, write",
        "exclude_tools: [edit, write]",
        "excludeTools:\n  - edit\n  - write",
        "Exclude Tools:\n- edit\n- write",
        "exclude-tools:\n\t- edit\n\t- write",
        "disallowedTools: 'edit,write'  # for safety",
        "exclude-tools:edit write",
        "exclude-tools:\u00a0edit,\u00a0write",
        "  exclude-tools: edit, write,\n  color: red",
        "description: Use when: x\nexclude-tools: [edit, write] # no changes",
        'description: two\nunindented lines\nuser: "hi"\nexclude-tools: edit, write',
        '{"exclude-tools": ["edit", "write"]}',
        "created: 2026-02-30\nexclude-tools: edit, write",
    ],
)
def test_harmless_spellings_of_a_restriction(read, lines):
    assert read(f"\n---  \n{lines}\n---\nBody").exclude_tools == ("edit", "write")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("# Title\n---\ntools: read\n---\nBody", "no header"),
        ("tools: read\n---\nBody", "no header"),
        ("---\nexclude-tols: bash\n---\nBody", "Did you mean exclude-tools"),
        ("---\nblocked_tools: bash\n---\nBody", "is unknown"),
        ("---\ndescription: x\n  tools: read\n---\nBody", "not a line of the form"),
        ("---\ndescription: x\ntools = read\n---\nBody", "not a line of the form"),
        ("---\n- tools: read\n---\nBody", "not a line of the form"),
        ("---\ntools: read\ntools: bash\n---\nBody", "twice"),
        ("---\ntools:\n---\nBody", "tools is empty"),
        ("---\nexclude-tools:\n  write: true\n---\nBody", "must be a list"),
        ("---\ntools: read\n---\n", "no body"),
        ("---\nhost: pie\n---\nBody", "Did you mean pi"),
        ("---\nhost: command\n---\nBody", "go together"),
        ("---\ncommand: sh 'open\n---\n", "cannot be split"),
        ("---\nmodel: [a, b]\n---\nBody", "one piece of text"),
        ("---\nx: " + "[" * 5000 + "\n---\nBody", "nested too deeply"),
        ("---\n---\n" + "x" * (1 << 20), "over 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_unusable_files_are_refused_with_the_reason(read, text, says):
    with pytest.raises(Refused, match=says):
        read(text)


def test_values_stay_as_written(read):
    agent = read("---\nmodel: 1.10\ndescription: 010\nthinking: HIGH\ntools: []\n---\nBody")
    assert (agent.model, agent.description, agent.thinking, agent.tools) == (
        "1.10",
        "010",
        "high",
        (),
    )
    assert read("No header at all.").body == "No header at all."


PIECES = st.sampled_from(
    ["---", "\n", ": ", "tools", "model", "[", "]", "- ", " ", "&a", "*a", "'", "{", "?"]
)


@given(st.lists(PIECES | st.text(max_size=3), max_size=30))
def test_any_header_is_read_or_refused(read, pieces):
    with suppress(Refused):
        assert read("---\n" + "".join(pieces) + "\n---\nBody").body.endswith("Body")


@given(st.text(st.characters(exclude_categories=["C", "Zl", "Zp"]), max_size=40))
def test_no_description_makes_a_restriction_vanish(read, description):
    with suppress(Refused):
        assert read(f"---\ndescription: {description}\ntools: read\n---\nBody").tools == ("read",)
