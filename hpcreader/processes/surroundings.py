"""What a worker takes over from its rank's process, apart from the code."""

import logging
import os
import sys
from typing import NamedTuple, Self

from hpcreader.comm.launchers import LAUNCHERS

#: How the names begin of the variables by which a library could take a worker for a rank.
OF_LAUNCHERS = (
    *{launcher.rank.partition("_")[0] + "_" for launcher in LAUNCHERS},
    *("MPI_", "MPIR_", "HYDRA_", "HYDI_", "I_MPI_", "PRTE_", "TORCHELASTIC_", "MASTER_ADDR", "MASTER_PORT"),
)
OF_TORCHRUN = {f"{scope}{what}" for scope in ("", "LOCAL_", "GROUP_", "ROLE_") for what in ("RANK", "WORLD_SIZE")}
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "OPENCV_FOR")}


def worker_environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.copy().items()
        if not (name.startswith(OF_LAUNCHERS) or name in OF_TORCHRUN)
    }
    return kept | NO_GPU | ONE_THREAD


class Surroundings(NamedTuple):
    folder: str
    path: list[str]
    environment: dict[str, str]
    log_levels: dict[str, int]

    @classmethod
    def of_rank(cls) -> Self:
        loggers = {"": logging.root} | logging.root.manager.loggerDict
        levels = {name: level for name, logger in loggers.items() if (level := getattr(logger, "level", 0))}
        return cls(os.getcwd(), list(sys.path), worker_environment(), levels)

    def adopt(self) -> None:
        os.chdir(self.folder)
        sys.path[:] = self.path
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment)
        for name, level in self.log_levels.items():
            logging.getLogger(name).setLevel(level)
