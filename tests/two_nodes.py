"""A real Ray cluster on loopback, for tests and benchmarks."""

import contextlib

from palate.compute.cluster import on_loopback


class TwoNodes:
    def __init__(self, memory):
        from ray.cluster_utils import Cluster

        self.node = {"num_cpus": 1, "object_store_memory": memory}
        # Ray would take most of a minute to declare a node dead.
        checks = {"health_check_period_ms": 500, "health_check_failure_threshold": 3}
        self.cluster = Cluster(True, head_node_args={**self.node, "_system_config": checks})
        self.address, self.second = self.cluster.address, self.cluster.add_node(**self.node)

    def lose_a_node(self):
        """Kill the second node, with its worker and all that it holds. An empty one takes its place."""
        self.cluster.remove_node(self.second, allow_graceful=False)
        self.second = self.cluster.add_node(**self.node)


@contextlib.contextmanager
def two_nodes(memory=300 << 20):
    with on_loopback():
        nodes = TwoNodes(memory)
        try:
            yield nodes
        finally:
            nodes.cluster.shutdown()
