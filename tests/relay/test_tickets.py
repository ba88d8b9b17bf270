"""How a pool's workers and tickets fare when things break."""

from mailbus.relay import directory
from tests.rig.nats import Node, Server
from tests.rig.world import until


def test_a_worker_is_heard_while_it_runs(world):
    world.agent("job", command=["true"])
    server = Server(world, secure=True)
    lab = Node(server, "lab").join()
    worker = lab.work("--allow", "job")
    stores = [node.mailbox().store for node in (lab, Node(server, "desk").join())]
    until(lambda: all(directory.has_worker(one, "builders") for one in stores), "the worker")
    worker.kill()
    until(lambda: not any(map(directory.pools, stores)), "the worker to be missed")
