"""The tests' own launcher gives what they ask of it, on either library."""

import pytest
from launching import launcher_kind, on_ranks


def where():
    from hpcreader.comm import join
    from hpcreader.comm.mpi.facts import library

    cluster = join()
    return cluster.node, cluster.local_rank, cluster.allows_threads, library()


@pytest.mark.parametrize(("ranks", "nodes"), [(2, 1), (4, 3)])
def test_ranks_are_dealt_to_nodes_in_turn(ranks, nodes, request):
    results = on_ranks(where, ranks=ranks, nodes=nodes).results
    assert [result[:3] for result in results] == [(rank % nodes, rank // nodes, True) for rank in range(ranks)]
    assert {"mpich": "MPICH", "openmpi": "Open MPI", "other": ""}[launcher_kind()] in results[0][3]
    assert request.node.get_closest_marker("mpi")
