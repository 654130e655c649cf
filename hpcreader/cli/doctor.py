"""hpcreader doctor: what a job would find here. Run it alone, and under the launcher with the job's own options."""

import argparse
import logging
import os
import shutil
import socket
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from hpcreader.comm import Cluster, join, launchers
from hpcreader.comm.launch import started_by_torch
from hpcreader.comm.resources import cpu_share, free_memory
from hpcreader.core.errors import ClusterError, ReaderError
from hpcreader.core.log import counted, log, size_text

PACKAGES = ("hpcreader", "torch", "mpi4py", "numpy", "h5py")
EXTRAS = {"video": "av", "filters": "hdf5plugin"}
PATHS = {
    "gpu": "the GPU reads the store in place and runs the transforms",
    "pinned copy": "the CPUs make each batch, which crosses in a pinned copy",
}

Line = tuple[str, str]


@dataclass(frozen=True)
class Place:
    """What one rank has."""

    host: str
    memory: int
    threads: int
    gpu: str | None  # its UUID
    device: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The status is not 0 if a job that is launched in the same way would be refused."


def main(args: argparse.Namespace) -> None:
    # Before MPI starts, which may end the process.
    first = not launchers.rank()
    _show(_software(), first)
    try:
        cluster = join()
    except ClusterError:
        _show(_transport(), first)
        raise
    _show(_transport(), cluster.rank == 0)
    _show(_job(cluster), cluster.rank == 0)
    cluster.close()


def _show(lines: Iterator[Line], speaks: bool) -> None:
    for name, value in lines:
        if speaks:
            print(f"{name:<14}{value}".replace("\n", "\n" + " " * 14), flush=True)


def _software() -> Iterator[Line]:
    yield "Python", f"{sys.version.split()[0]}, {sys.executable}"
    yield "packages", ", ".join(f"{name} {_version(name)}" for name in PACKAGES)
    yield "extras", ", ".join(f"{extra} ({name} {_version(name)})" for extra, name in EXTRAS.items())
    found = filter(None, map(shutil.which, launchers.COMMANDS))
    yield "launchers", ", ".join(found) or "none on the PATH"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def _transport() -> Iterator[Line]:
    if started_by_torch():
        yield "transport", "TCP, since torch's launcher started these processes. No MPI library is loaded"
        return
    try:
        from hpcreader.comm.mpi.facts import mpi_facts

        facts = mpi_facts()
    except (ImportError, RuntimeError) as error:
        yield "MPI library", str(error)
        remedy = 'load the site\'s MPI module, set MPI4PY_LIBMPI to its libmpi, or install the "mpich" extra'
        yield "warning", f"only one rank can run: {remedy}"
        return
    yield from facts.items()
    if facts["thread level"] != "MULTIPLE":
        yield "warning", "below MULTIPLE the exchange is allgather, and does not overlap training"
    if _version("mpich") != "missing" and facts["MPI file"].startswith(os.path.realpath(sys.prefix)):
        yield "note", "this is the mpich wheel, which hides any MPI module; MPI4PY_LIBMPI chooses another library"


def _job(cluster: Cluster) -> Iterator[Line]:
    """Collective."""
    yield "ranks", str(cluster.size)
    yield "nodes", str(cluster.nodes)
    cluster.node_array((1,), int)  # raises if the ranks of a node cannot share memory
    gpu, device, fault = _device(cluster)
    places = cluster.collect(Place(socket.gethostname(), free_memory(), cpu_share(cluster), gpu, device))
    alike = defaultdict(list)  # so that a thousand nodes take a line, and the odd one stands out
    for node in _by_node(places, cluster):
        threads, devices = " ".join(str(place.threads) for place in node), ", ".join(place.device for place in node)
        alike[f"CPUs by rank: {threads}\ndevices by rank: {devices}"].append(node[0])
    for text, nodes in alike.items():
        hosts = ", ".join(node.host for node in nodes[:3]) + (f" and {len(nodes) - 3} more" if nodes[3:] else "")
        yield "node", f"{hosts}\nmemory: {size_text(min(node.memory for node in nodes))} free for this job\n{text}"
    if single := sum(place.threads == 1 for place in places):
        remedy = "raise srun's --cpus-per-task, or give mpirun --bind-to none"
        yield "warning", f"{single} of {cluster.size} ranks have one CPU for both reading and training: {remedy}"
    gpus = [place.gpu for place in places if place.gpu]
    if len(set(gpus)) < len(gpus):
        yield "warning", f"{len(gpus)} ranks share {len(set(gpus))} GPUs, and NCCL needs one for each"
    if fault:
        raise fault
    if gpu:
        for path, count in Counter(cluster.collect(_gpu_path())).items():
            yield "GPU path", f"{PATHS[path]}, on {counted(count, 'rank')}"


def _by_node(places: list[Place], cluster: Cluster) -> list[list[Place]]:
    nodes = defaultdict(list)
    for node, place in zip(cluster.node_of, places, strict=False):
        nodes[node].append(place)
    return list(nodes.values())


def _device(cluster: Cluster) -> tuple[str | None, str, ReaderError | None]:
    """The UUID and the description of what `device: auto` takes, or the fault, which every rank has."""
    try:
        cluster.agree(_import_torch)
        import torch

        from hpcreader.feed.device import choose_device, identity

        device = choose_device("auto", cluster)
    except ReaderError as error:
        return None, "none", error
    if device.type == "cpu":
        return None, "cpu", None
    name = torch.get_device_module(device).get_device_properties(device).name
    return identity(device.type, device.index), f"{device} ({name})", None


def _gpu_path() -> str:
    """Run a tiny job, which makes the same trial as any other, and warns of the cause if that fails. Collective."""
    import torch

    from hpcreader.job.cache import cache

    images = torch.utils.data.TensorDataset(torch.arange(16 * 3 * 8 * 8).reshape(16, 3, 8, 8).to(torch.uint8))
    steps = [{"horizontal_flip": {"p": 0.5}}, {"normalize": {"means": [0.5] * 3, "stddevs": [0.25] * 3}}]
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        with cache(images, mini_batch_size=2**16, last_batch="short", copies="node", transforms=steps) as role:
            next(iter(role))
            return role.stats()["path"]
    finally:
        log.setLevel(level)


def _import_torch() -> None:
    try:
        import torch  # noqa: F401
    except (ImportError, OSError) as error:
        raise ClusterError(f"torch cannot be imported: {error}") from None
