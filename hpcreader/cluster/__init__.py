"""The only importer of mpi4py: nodes, shared memory, bounded messages, and failing together."""

from hpcreader.cluster.cluster import Cluster
from hpcreader.cluster.launch import join
from hpcreader.cluster.node_file import NodeFile

__all__ = ["Cluster", "NodeFile", "join"]
