"""The calls of NVIDIA's driver that torch does not offer.

They go to the driver and not to the runtime, which would remember a refusal and raise it from the script's next kernel.
"""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from hpcreader.core.columns import address_of, rounded_up

PORTABLE_AND_MAPPED = 3
RELAXED = 2


def is_nvidia(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip


@contextmanager
def beside_graph_captures(device: torch.device) -> Iterator[None]:
    """Otherwise this thread's allocations and waits would break a CUDA graph that the loop's thread is capturing."""
    if not is_nvidia(device):
        yield
        return
    mode = ctypes.c_int(RELAXED)
    _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        yield
    finally:  # the thread may be the loop's own
        _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))


def register(memory: np.ndarray, device: torch.device) -> None:
    """Let the GPU read mapped memory at its own addresses."""
    address, seen_at = ctypes.c_void_p(address_of(memory)), ctypes.c_uint64()
    size = ctypes.c_size_t(rounded_up(len(memory), mmap.PAGESIZE))
    with _context_of(device):
        _call("cuMemHostRegister_v2", address, size, PORTABLE_AND_MAPPED)
        if driver().cuMemHostGetDevicePointer_v2(ctypes.byref(seen_at), address, 0) or seen_at.value != address.value:
            _call("cuMemHostUnregister", address)
            raise OSError("the GPU cannot see registered memory at its own address")


def unregister(memory: np.ndarray, device: torch.device) -> None:
    with _context_of(device):
        _call("cuMemHostUnregister", ctypes.c_void_p(address_of(memory)))


@contextmanager
def _context_of(device: torch.device) -> Iterator[None]:
    with beside_graph_captures(device), torch.cuda.device(device):
        torch.cuda.mem_get_info(
            device
        )  # a thread's first call of the runtime gives it the context that the driver needs
        yield


@cache
def driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(driver(), name)(*arguments):
        text = ctypes.c_char_p()
        driver().cuGetErrorString(status, ctypes.byref(text))
        raise OSError(f"{name}: {(text.value or b'unknown error').decode()}")
