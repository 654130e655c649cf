"""The CUDA calls that the feed makes, acted out on the CPU."""

import contextlib
import threading
import types

import torch

from hpcreader.feed import cuda, prefetch


class FakeDriver:
    """It refuses to register memory until `registers` is set."""

    def __init__(self):
        self.registers, self.registered, self._thread = False, {}, threading.local()

    def mode(self):
        return getattr(self._thread, "mode", 0)

    def cuCtxGetCurrent(self, context):
        context._obj.value = getattr(self._thread, "context", None)

    def cuDeviceGet(self, handle, index):
        handle._obj.value = index

    def cuDevicePrimaryCtxRetain(self, context, handle):
        context._obj.value = 1 + handle.value

    def cuCtxSetCurrent(self, context):
        self._thread.context = context.value

    def cuThreadExchangeStreamCaptureMode(self, mode):
        if not hasattr(self._thread, "context"):
            return 201
        self._thread.mode, mode._obj.value = mode._obj.value, self.mode()

    def cuMemHostRegister_v2(self, address, size, flags):
        if not self.registers or address.value in self.registered:
            return 801
        self.registered[address.value] = size.value

    def cuMemHostGetDevicePointer_v2(self, result, address, flags):
        result._obj.value = address.value

    def cuMemHostUnregister(self, address):
        del self.registered[address.value]

    def cuGetErrorString(self, status, text):
        text._obj.value = b"operation not supported"


class FakeCuda:
    """Its copies read their source as late as CUDA may: when their stream is waited for, or their result is used."""

    def __init__(self, patch):
        self.driver, self._copying = FakeDriver(), threading.Lock()
        patch.setattr(cuda, "driver", lambda: self.driver)
        patch.setattr(cuda, "_thread", threading.local())
        self.pinned, self.copies, self.recorded, self.pending, self.relaxed = [], [], [], [], []
        self.gpus, self.current, self.context = ["a"], None, False
        self._stream, self.consumer = threading.local(), self._make_stream()
        self._real = {"empty": torch.empty, "tensor": torch.tensor, "to": torch.Tensor.to, "at": torch.Tensor.data_ptr}
        calls = {
            "is_available": lambda: bool(self.gpus),
            "device_count": lambda: len(self.gpus),
            "is_initialized": lambda: self.current is not None,
            "current_device": lambda: self.current,
            "set_device": lambda index: vars(self).update(current=index, context=index == 0),
            "get_device_properties": lambda index: self._properties(getattr(index, "index", index)),
            "device": lambda device: contextlib.nullcontext(),
            "Stream": lambda device: self._make_stream(),
            "stream": self._on_stream,
            "current_stream": lambda device: getattr(self._stream, "current", None) or self.consumer,
        }
        for name, call in calls.items():
            patch.setattr(torch.cuda, name, call)
        patch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda index: self.context, raising=False)
        patch.setattr(torch, "empty", self._empty)
        patch.setattr(torch, "tensor", lambda *args, device=None, **kwargs: self._real["tensor"](*args, **kwargs))
        patch.setattr(torch.Tensor, "to", lambda tensor, *args, **kwargs: self._to(tensor, *args, **kwargs))
        patch.setattr(torch.Tensor, "data_ptr", lambda tensor: self._finish_copies() or self._real["at"](tensor))
        patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: self.recorded.append((tensor, stream)))

    def _make_stream(self):
        return types.SimpleNamespace(synchronize=self._finish_copies, record_event=self._make_event)

    def _make_event(self):
        copies = len(self.copies)
        return types.SimpleNamespace(
            synchronize=self._finish_copies, query=lambda: len(self.copies) - len(self.pending) >= copies
        )

    def read_in_place(self, patch):
        """Let the reader register its store. Triton's interpreter takes as long over any program, so have few."""
        from hpcreader.kernels.gpu import applier

        self.driver.registers = True
        patch.setattr(applier, "TILE", 2**13)
        patch.setattr(applier, "GATHERING_PROGRAMS", 3)
        patch.setattr(prefetch, "FETCH_BYTES", 1)

    def _properties(self, index):
        return types.SimpleNamespace(uuid=self.gpus[index], name=f"GPU {self.gpus[index]}")

    @contextlib.contextmanager
    def _on_stream(self, stream):
        before, self._stream.current = getattr(self._stream, "current", None), stream
        self.relaxed.append(self.driver.mode() == cuda.RELAXED)
        yield
        self._stream.current = before

    def _empty(self, *args, pin_memory=False, device=None, **kwargs):
        tensor = self._real["empty"](*args, **kwargs)
        if pin_memory:
            self.pinned.append(tensor)
        return tensor

    def _to(self, tensor, target, non_blocking=False):
        if not isinstance(target, torch.device):
            self._finish_copies()  # a kernel runs after its stream's copies
            return self._real["to"](tensor, target)
        pinned = any(0 <= self._real["at"](tensor) - self._real["at"](block) < len(block) for block in self.pinned)
        overlapped = non_blocking and getattr(self._stream, "current", None) is not None
        self.copies.append(types.SimpleNamespace(dtype=tensor.dtype, pinned=pinned, overlapped=overlapped))
        arrival = torch.full_like(tensor, 77)
        self.pending.append((arrival, tensor))
        return arrival

    def _finish_copies(self):
        with self._copying:
            while self.pending:
                torch.Tensor.copy_(*self.pending[0])
                del self.pending[0]
