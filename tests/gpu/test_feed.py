"""Batches that cross to a GPU equal those made on the CPU."""

import mmap
import os
import threading
import time

import made
import numpy as np
import pytest
import torch
from fake_cuda import FakeCuda
from launching import on_ranks
from samples import forms

import hpcreader
from hpcreader.exchange import reply
from hpcreader.feed import prefetch
from hpcreader.store.background import BackgroundPreload

NORMALIZE = {"normalize": {"means": [0.485, 0.456, 0.406], "stddevs": [0.229, 0.224, 0.225]}}
CROP = {"random_resized_crop": {"height": 17, "width": 19}}
MIB = 2**18  # in float32 values
READERS = {
    "rows": lambda folder: made.hdf5_rows(folder, (6, 3), width=MIB // 50),
    "ragged rows": lambda folder: made.hdf5_rows(folder, (6, 3), ragged=True),
    "images": lambda folder: made.images(folder, 5, (64, 48)) | {"transforms": ["horizontal_flip", NORMALIZE]},
    "crops": lambda folder: made.images(folder, 5) | {"transforms": [CROP, "horizontal_flip", NORMALIZE]},
    "colours": lambda folder: (
        made.images(folder, 5) | {"transforms": [CROP, {"adjust_contrast": {"factor": 2}}, NORMALIZE]}
    ),
    "images of many sizes": lambda folder: made.images(folder, 5) | {"transforms": [NORMALIZE]},
}


def read(reader, device, epochs=3, batch=2, path=None, **top):
    with hpcreader.open(made.config(reader, batch=batch, device=device, **top)) as data:
        assert path in (None, data["train"].stats()["path"])
        return [batch for _ in range(epochs) for batch in data["train"]]


@pytest.mark.parametrize("kind", READERS)
def test_kept_batches_equal_the_cpus_to_the_bit(gpu, kind, tmp_path):
    reader, (device, path) = READERS[kind](tmp_path), gpu
    ours = read(reader, "cuda", 1, path=path)
    assert (ours[0]["label"].device.type, ours[0].valid.device.type, ours[0].ids.device.type) == (device, device, "cpu")
    assert list(map(made.samples_of, ours)) == list(map(made.samples_of, read(reader, "cpu", 1, path="cpu")))


@pytest.mark.parametrize(("kind", "max_mem"), [("crops", 5_000), ("images of many sizes", 5_000), ("rows", 100_000)])
def test_samples_that_are_not_ready_in_memory_join_the_same_batches(kernels, kind, max_mem, tmp_path):
    reader = READERS[kind](tmp_path)
    ours = read(reader, "cuda", 1, path="gpu", data_store={"max_mem": max_mem, "hold": "decoded"})
    assert list(map(made.samples_of, ours)) == list(map(made.samples_of, read(reader, "cpu", 1)))


@pytest.mark.parametrize("form", forms.FORMS)
def test_every_form_of_sample_does_too(gpu, form, tmp_path):
    reader = forms.FORMS[form](tmp_path).reader | {"absolute_sample_count": 4}
    ours = read(reader, "cuda", 1, path="pinned copy" if form == "graphs" else gpu[1])
    assert [forms.plain(batch.to("cpu")) for batch in ours] == list(map(forms.plain, read(reader, "cpu", 1)))


def test_the_gpu_takes_over_once_the_store_is_full(kernels, tmp_path, monkeypatch):
    reader, deadline = READERS["crops"](tmp_path), time.monotonic() + 60
    may_end, end = threading.Event(), BackgroundPreload._settle
    monkeypatch.setattr(BackgroundPreload, "_settle", lambda preload: may_end.wait(60) and end(preload))
    with hpcreader.open(made.config(reader, batch=5, device="cuda", data_store={"preload": "background"})) as data:
        batches, paths = list(data["train"]), [data["train"].stats()["path"]]
        may_end.set()
        while paths[-4:] != ["gpu"] * 4:  # by when those that were fetched ahead have come
            batches += data["train"]
            paths.append(data["train"].stats()["path"])
            assert time.monotonic() < deadline
    assert paths[0] == "pinned copy"
    assert list(map(made.samples_of, batches)) == list(map(made.samples_of, read(reader, "cpu", len(batches), 5)))


def on_a_made_up_gpu(readers):
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
        FakeCuda(patch := pytest.MonkeyPatch()).read_in_place(patch)
    reply.BULKY = 2000
    return [
        [
            list(map(made.samples_of, read(reader, device, 1, path=path)))
            for device, path in [("cuda", "gpu"), ("cpu", "cpu")]
        ]
        for reader in readers
    ]


def test_samples_from_other_nodes_do_too(tmp_path):
    pytest.importorskip("triton", "3.2")
    readers = [READERS[kind](tmp_path) for kind in ("crops", "rows")]
    results = [pair for rank in on_ranks(on_a_made_up_gpu, readers, ranks=2, nodes=2).results for pair in rank]
    assert len(results) == 4 and all(ours and ours == theirs for ours, theirs in results)


def test_a_call_comes_through_a_pinned_copy(kernels, tmp_path):
    reader = made.images(tmp_path, 5) | {
        "transforms": [CROP, {"call": {"function": lambda sample, rng: sample}}, NORMALIZE]
    }
    ours = read(reader, "cuda", 1, path="pinned copy")
    assert list(map(made.samples_of, ours)) == list(map(made.samples_of, read(reader, "cpu", 1)))


@pytest.mark.parametrize(
    ("fault", "words"),
    [("driver", "operation not supported"), ("compiler", "no C compiler"), ("values", '"data" differ')],
)
def test_a_path_that_fails_its_trial_is_named_once_and_not_taken(
    interpreted, fault, words, tmp_path, logged, monkeypatch
):
    from hpcreader.kernels.gpu import applier

    def launch(*arguments):
        if fault == "compiler":
            raise RuntimeError("at 3:4: a kernel's text\nno C compiler")

    interpreted.driver.registers = fault != "driver"
    monkeypatch.setattr(applier, "_launch", launch)
    reader = READERS["crops"](tmp_path) | {"validation_fraction": 0.2, "validation_transforms": []}
    ours = read(reader, "cuda", 1, path="pinned copy")
    assert list(map(made.samples_of, ours)) == list(map(made.samples_of, read(reader, "cpu", 1)))
    assert [words in line for line in logged if "pinned copy" in line] == [True]
    assert not interpreted.driver.registered


def test_only_what_is_filled_is_registered_and_only_a_crop_crosses(interpreted, tmp_path, logged, monkeypatch):
    from triton.runtime import interpreter

    loads, usual = [], interpreter.interpreter_builder.create_masked_load

    def load(pointers, mask, *rest):
        loads.append(pointers.data[np.broadcast_to(mask.data, pointers.data.shape)])
        return usual(pointers, mask, *rest)

    monkeypatch.setattr(interpreter.interpreter_builder, "create_masked_load", load)
    reader = made.images(tmp_path, 4, (200, 300)) | {"transforms": [{"random_crop": {"height": 10, "width": 64}}]}
    with hpcreader.open(made.config(reader, batch=4, device="cuda")) as data:
        ((start, size),) = interpreted.driver.registered.items()
        loads.clear()
        assert len(list(data["train"])) == 1
    assert 0 <= size - 4 * 3 * 200 * 300 < mmap.PAGESIZE and not interpreted.driver.registered
    assert sum("reads 703.1 KiB of the store in place, which takes 1.4 KiB" in line for line in logged) == 1
    words = sum(((start <= each) & (each < start + size)).sum() for each in loads)
    assert 8 <= words / (4 * 3 * 10) <= 9 * 3  # for each row of 64 bytes, in this epoch and two that are fetched ahead


def test_all_work_on_the_gpu_is_in_relaxed_capture_mode(interpreted, tmp_path):
    read(READERS["rows"](tmp_path), "cuda", 1, path="gpu")
    assert interpreted.relaxed and all(interpreted.relaxed) and interpreted.driver.mode() == 0


def test_the_loop_can_capture_a_graph_while_batches_are_fetched(real_gpu, tmp_path):
    reader = made.hdf5_rows(tmp_path, (64,), width=16 * MIB)
    with hpcreader.open(made.config(reader, batch=1, device="cuda")) as data:
        for batch in data["train"]:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                doubled = batch["data"] * 2
                time.sleep(0.02)
            graph.replay()
            assert np.array_equal(doubled[0, :8].cpu().numpy(), 2 * made.row(int(batch.ids), 8))


def test_images_cross_as_uint8_from_pinned_memory_in_one_copy_a_field(fake_cuda, tmp_path):
    (batch,) = read(READERS["images"](tmp_path), "cuda", epochs=1, batch=5)
    assert batch["data"].dtype == torch.float32
    fetches = len(fake_cuda.copies) // 2
    assert 1 <= fetches <= 3  # this epoch's, and those fetched ahead
    assert [copy.dtype for copy in fake_cuda.copies] == [torch.uint8, torch.int64] * fetches
    assert all(copy.overlapped for copy in fake_cuda.copies)
    assert all(copy.pinned for copy in fake_cuda.copies[::2])


def test_samples_of_many_sizes_also_cross_in_one_copy(fake_cuda, tmp_path):
    read(made.images(tmp_path, count=60), "cuda", epochs=1, batch=60)
    images = [copy for copy in fake_cuda.copies if copy.dtype == torch.uint8]
    assert 1 <= len(images) <= 3 and all(copy.pinned for copy in images)


def test_every_tensor_is_recorded_on_the_consumers_stream(fake_cuda, tmp_path):
    batches = read(READERS["ragged rows"](tmp_path), "cuda")
    recorded = {
        tensor.untyped_storage().data_ptr() for tensor, stream in fake_cuda.recorded if stream is fake_cuda.consumer
    }
    tensors = [tensor for batch in batches for tensor in [batch["data"], batch["label"], *batch["ragged"]]]
    assert {tensor.untyped_storage().data_ptr() for tensor in tensors} <= recorded


@pytest.mark.parametrize(("width", "pinned"), [(4 * MIB, 2**22), (4 * MIB + 1, 2**23)])
def test_a_few_pinned_buffers_of_a_power_of_two_serve_all_steps(fake_cuda, tmp_path, width, pinned, monkeypatch):
    monkeypatch.setattr(prefetch, "FETCH_BYTES", 1)
    assert len(read(made.hdf5_rows(tmp_path, (3,), width), "cuda", epochs=8, batch=1)) == 24
    blocks = [len(block) for block in fake_cuda.pinned if len(block) > 8]  # and not a label's
    assert 1 <= len(blocks) <= 8 and set(blocks) == {pinned}  # three ahead, and those that threads have yet to drop


def test_memory_is_not_reused_under_queued_kernels(real_gpu, tmp_path):
    reader = made.hdf5_rows(tmp_path, (24,), width=4 * MIB)
    with hpcreader.open(made.config(reader, batch=1, device="cuda")) as data, torch.cuda.stream(torch.cuda.Stream()):
        seen = []
        for batch in data["train"]:
            torch.cuda._sleep(10**8)  # the consumer's stream falls far behind the reader
            seen.append((int(batch.ids), batch["data"][0, :8].clone()))
        torch.cuda.synchronize()
    assert len(seen) == 24
    assert all(np.array_equal(values.cpu().numpy(), made.row(sample, 8)) for sample, values in seen)
