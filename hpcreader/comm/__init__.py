"""The only importer of mpi4py: nodes, shared memory, bounded messages, and failing together."""

from hpcreader.comm.cluster import Cluster
from hpcreader.comm.launch import join
from hpcreader.comm.node_file import NodeFile

__all__ = ["Cluster", "NodeFile", "join"]
