"""Nodes, shared memory, bounded messages and failing together, over MPI or over TCP."""

from hpcreader.comm.cluster import Cluster
from hpcreader.comm.launch import join
from hpcreader.comm.node_file import NodeFile

__all__ = ["Cluster", "NodeFile", "join"]
