"""`install`, `uninstall` and `doctor`, with Pi as the host."""

import json
import os

from mailbus import Mailbox


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_install_twice_use_and_uninstall(world, model, pi):
    pi.extension("other", "export default () => {};")
    before = contents(pi.folder)
    world.mailbus("install", "pi")
    installed = contents(pi.folder)
    assert "already" in world.mailbus("install", "pi").stdout
    assert contents(pi.folder) == installed and before.items() < installed.items()
    world.mailbus("uninstall", "pi")
    assert contents(pi.folder) == before

    world.mailbus("install", "pi")
    world.agent("scout", "Look.", model="local/m2")
    model.on("[delegate] Task", "the finding")
    world.run("pi", "--print", "/delegate scout go", input="")
    assert model.requests[-1].text.count("the finding") == 1
    assert world.mailbus("delegate", "scout", "go", "--wait").stdout == "the finding\n"
    assert len(model.seen("[delegate] Task")) == 2


def test_install_names_a_clash_and_touches_no_other_file(world, pi):
    (pi.folder / "settings.json").write_text('{"packages": ["npm:pi-squire"], oops')
    assert "pi-squire is installed too" in world.mailbus("install", "pi").stdout
    assert (pi.folder / "settings.json").read_text().endswith("oops")
    pi.extension("mailbus", "// mine")
    assert "did not write it" in world.mailbus("install", "pi", code=1).stderr
    world.mailbus("uninstall", "pi")
    assert (pi.folder / "extensions/mailbus.ts").read_text() == "// mine"


def test_a_missing_or_old_pi_is_refused_with_the_fix(world):
    for command in ("run", "install"):
        assert "npm install" in world.mailbus(command, "pi", code=1).stderr
    (world.bin / "pi").write_text("#!/bin/sh\necho 0.80.5")
    (world.bin / "pi").chmod(0o755)
    assert "needs 1.0.3" in world.mailbus("install", "pi", code=1).stderr


def test_doctor(world, pi):
    findings = world.json("doctor")
    assert {"tmux", "pi", "root", "settings", "agents", "mail"} <= {f["subject"] for f in findings}
    assert "1.11.0" in world.mailbus("doctor").stdout and not world.root.exists()

    world.agent("broken", "Look.", auto_exit="maybe")
    world.agent("absent", command="no-such-program")
    Mailbox("bob").create()
    (world.root / "bob/new/000000000000001-old.json").write_text(json.dumps({}))
    os.chmod(world.root, 0o777)
    troubles = [f for f in world.json("doctor", code=1) if f["level"] != "ok"]
    assert all(finding["fix"] for finding in troubles)
    said = " ".join(finding["text"] for finding in troubles)
    for expected in ("auto-exit", "no-such-program", "bob has 1 unread", "others can write"):
        assert expected in said
    (world.config / "config.toml").write_text("hop-limit = 'many'")
    assert "hop-limit" in world.mailbus("doctor", code=1).stdout
