"""Batches that cross to a GPU equal those made on the CPU."""

import made
import numpy as np
import pytest
import torch

import hpcreader

NORMALIZE = {"normalize": {"means": [0.485, 0.456, 0.406], "stddevs": [0.229, 0.224, 0.225]}}
MIB = 2**18  # in float32 values
READERS = {
    "rows": lambda folder: made.hdf5_rows(folder, (30, 11), width=MIB // 2),
    "ragged rows": lambda folder: made.hdf5_rows(folder, ragged=True),
    "images": lambda folder: made.images(folder, size=(64, 48)) | {"transforms": ["horizontal_flip", NORMALIZE]},
    "images of many sizes": lambda folder: made.images(folder) | {"transforms": [NORMALIZE]},
}


def read(reader, device, epochs=3, batch=4):
    with hpcreader.open(made.config(reader, batch=batch, device=device)) as data:
        return [batch for _ in range(epochs) for batch in data["train"]]


@pytest.mark.parametrize("kind", READERS)
def test_kept_batches_equal_the_cpus_to_the_bit(gpu, kind, tmp_path):
    reader = READERS[kind](tmp_path)
    ours = read(reader, "cuda")
    assert (ours[0]["label"].device.type, ours[0].valid.device.type, ours[0].ids.device.type) == (gpu, gpu, "cpu")
    assert list(map(made.samples_of, ours)) == list(map(made.samples_of, read(reader, "cpu")))


def test_images_cross_as_uint8_from_pinned_memory_in_one_copy_a_field(fake_cuda, tmp_path):
    (batch,) = read(READERS["images"](tmp_path), "cuda", epochs=1, batch=23)
    assert batch["data"].dtype == torch.float32
    windows = len(fake_cuda.copies) // 2
    assert 1 <= windows <= 3  # this epoch's, and those fetched ahead
    assert [copy.dtype for copy in fake_cuda.copies] == [torch.uint8, torch.int64] * windows
    assert all(copy.overlapped for copy in fake_cuda.copies)
    assert all(copy.pinned for copy in fake_cuda.copies[::2])


def test_samples_of_many_sizes_also_cross_in_one_copy(fake_cuda, tmp_path):
    read(made.images(tmp_path, count=60), "cuda", epochs=1, batch=60)
    images = [copy for copy in fake_cuda.copies if copy.dtype == torch.uint8]
    assert 1 <= len(images) <= 3 and all(copy.pinned for copy in images)


def test_every_tensor_is_recorded_on_the_consumers_stream(fake_cuda, tmp_path):
    batches = read(READERS["ragged rows"](tmp_path), "cuda")
    recorded = {tensor.untyped_storage().data_ptr() for tensor, stream in fake_cuda.recorded if stream == "consumer"}
    tensors = [tensor for batch in batches for tensor in [batch["data"], batch["label"], *batch["ragged"]]]
    assert {tensor.untyped_storage().data_ptr() for tensor in tensors} <= recorded


@pytest.mark.parametrize(("width", "pinned"), [(4 * MIB, 2**22), (4 * MIB + 1, 2**23)])
def test_a_few_pinned_buffers_of_a_power_of_two_serve_all_steps(fake_cuda, tmp_path, width, pinned):
    assert len(read(made.hdf5_rows(tmp_path, (3,), width), "cuda", epochs=8, batch=1)) == 24
    assert 1 <= len(fake_cuda.pinned) <= 5
    assert {len(block) for block in fake_cuda.pinned} == {pinned}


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
