import pytest

from tests.rig.nats import Node, Server


@pytest.fixture
def server(world):
    return Server(world)


@pytest.fixture
def nodes(server):
    """The nodes desk, which exposes nothing, and lab, which exposes `inbox`."""
    desk, lab = Node(server, "desk").join(wait=False), Node(server, "lab").join("inbox")
    desk.relay.wait_for("Joined")
    return desk, lab
