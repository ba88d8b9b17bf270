import shutil

from tests.rig.nats import EXAMPLE

_MKTEMP = shutil.which("mktemp")


def test_the_example_mails_and_delegates(world):
    (world.bin / "mktemp").unlink(missing_ok=True)
    (world.bin / "mktemp").symlink_to(_MKTEMP)
    out = world.run(EXAMPLE / "run").stdout
    assert "from user@desk to inbox" in out and "from inbox@lab to user" in out
    assert "Says hello from lab." in out
