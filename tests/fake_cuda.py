"""The CUDA calls that the feed makes, acted out on the CPU."""

import contextlib
import threading
import types

import torch


class FakeCuda:
    """Its copies read their source as late as CUDA may: when their stream is waited for, or their result is used."""

    def __init__(self, patch):
        self.pinned, self.copies, self.recorded, self.pending = [], [], [], []
        self.gpus, self.current, self.context = ["a"], None, False
        self._stream = threading.local()
        self._real = {"empty": torch.empty, "tensor": torch.tensor, "to": torch.Tensor.to}
        calls = {
            "is_available": lambda: bool(self.gpus),
            "device_count": lambda: len(self.gpus),
            "is_initialized": lambda: self.current is not None,
            "current_device": lambda: self.current,
            "set_device": lambda index: vars(self).update(current=index, context=index == 0),
            "get_device_properties": lambda index: self._properties(getattr(index, "index", index)),
            "device": lambda device: contextlib.nullcontext(),
            "Stream": lambda device: types.SimpleNamespace(synchronize=self._finish_copies),
            "stream": self._on_stream,
            "current_stream": lambda device: getattr(self._stream, "current", None) or "consumer",
        }
        for name, call in calls.items():
            patch.setattr(torch.cuda, name, call)
        patch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda index: self.context, raising=False)
        patch.setattr(torch, "empty", self._empty)
        patch.setattr(torch, "tensor", lambda *args, device=None, **kwargs: self._real["tensor"](*args, **kwargs))
        patch.setattr(torch.Tensor, "to", lambda tensor, *args, **kwargs: self._to(tensor, *args, **kwargs))
        patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: self.recorded.append((tensor, stream)))

    def _properties(self, index):
        return types.SimpleNamespace(uuid=self.gpus[index], name=f"GPU {self.gpus[index]}")

    @contextlib.contextmanager
    def _on_stream(self, stream):
        self._stream.current = stream
        yield
        self._stream.current = None

    def _empty(self, *args, pin_memory=False, **kwargs):
        tensor = self._real["empty"](*args, **kwargs)
        if pin_memory:
            self.pinned.append(tensor)
        return tensor

    def _to(self, tensor, target, non_blocking=False):
        if not isinstance(target, torch.device):
            self._finish_copies()  # a kernel runs after its stream's copies
            return self._real["to"](tensor, target)
        pinned = any(0 <= tensor.data_ptr() - block.data_ptr() < len(block) for block in self.pinned)
        overlapped = non_blocking and getattr(self._stream, "current", None) is not None
        self.copies.append(types.SimpleNamespace(dtype=tensor.dtype, pinned=pinned, overlapped=overlapped))
        arrival = torch.full_like(tensor, 77)
        self.pending.append((arrival, tensor))
        return arrival

    def _finish_copies(self):
        while self.pending:
            torch.Tensor.copy_(*self.pending.pop())
