"""The calls of NVIDIA's driver that torch does not offer.

They go to the driver and not to the runtime, which would remember a refusal and raise it from the script's next kernel.
"""

import ctypes
import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from hpcreader.core.columns import address_of, rounded_up

PORTABLE_AND_MAPPED = 3
RELAXED = 2

_thread = threading.local()


def is_nvidia(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip


@contextmanager
def beside_graph_captures(device: torch.device) -> Iterator[None]:
    """Otherwise this thread's allocations and waits would break a CUDA graph that the loop's thread is capturing."""
    if not is_nvidia(device):
        yield
        return
    if not hasattr(_thread, "has_context"):
        _give_thread_a_context(device)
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
    with beside_graph_captures(device), torch.cuda.device(device):
        _call("cuMemHostRegister_v2", address, size, PORTABLE_AND_MAPPED)
        if driver().cuMemHostGetDevicePointer_v2(ctypes.byref(seen_at), address, 0) or seen_at.value != address.value:
            _call("cuMemHostUnregister", address)
            raise OSError("the GPU cannot see registered memory at its own address")


def unregister(memory: np.ndarray, device: torch.device) -> None:
    with beside_graph_captures(device), torch.cuda.device(device):
        _call("cuMemHostUnregister", ctypes.c_void_p(address_of(memory)))


def _give_thread_a_context(device: torch.device) -> None:
    """The driver may refuse a thread that has none, and torch gives it one only with its first work for the GPU."""
    context, handle = ctypes.c_void_p(), ctypes.c_int()
    _call("cuCtxGetCurrent", ctypes.byref(context))
    if not context:
        _call("cuDeviceGet", ctypes.byref(handle), device.index)
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)  # which is the one that torch uses
        _call("cuCtxSetCurrent", context)
    _thread.has_context = True


@cache
def driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(driver(), name)(*arguments):
        text = ctypes.c_char_p()
        driver().cuGetErrorString(status, ctypes.byref(text))
        raise OSError(f"{name}: {(text.value or b'unknown error').decode()}")
