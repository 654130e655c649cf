"""like_torchrun.py RANKS NODES SCRIPT ...: start ranks as a torchrun on each node would, but import torch only once.

Ranks are dealt to the nodes in turn. When one fails, only those of its own node are killed.
"""

import os
import runpy
import signal
import socket
import sys
import time

import torch.distributed  # noqa: F401

ranks, nodes, *sys.argv = sys.argv[1:]
node_of = [rank % int(nodes) for rank in range(int(ranks))]
with socket.create_server(("127.0.0.1", 0)) as unused:
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(unused.getsockname()[1])}
os.environ |= {"TORCHELASTIC_RUN_ID": "test", "WORLD_SIZE": ranks, "GLOO_SOCKET_IFNAME": "lo"}

running = {}
for rank, node in enumerate(node_of):
    if (child := os.fork()) == 0:
        place = {"RANK": rank, "GROUP_RANK": node, "LOCAL_RANK": node_of[:rank].count(node)}
        os.environ |= {name: str(value) for name, value in (place | {"LOCAL_WORLD_SIZE": node_of.count(node)}).items()}
        runpy.run_path(sys.argv[0], run_name="__main__")
        assert "mpi4py" not in sys.modules
        sys.exit()
    running[child] = node

failed = False
while running:
    child, status = os.wait()
    node = running.pop(child)
    if status:
        failed = True
        print(f"a rank was killed by signal {status}" * os.WIFSIGNALED(status), file=sys.stderr)
        time.sleep(0.1)  # torchrun looks this often
        for neighbour in [each for each in running if running[each] == node]:
            os.kill(neighbour, signal.SIGKILL)
os._exit(failed)
