"""Tests DLPack in both directions. The tests with PyTorch and CuPy need an NVIDIA GPU."""

import os
from unittest import mock

import numpy as np
import pytest

import litecl
from litecl.runtime.copies import GatherWork
from litecl.runtime.submission import Place, Submission, submit
from support.builder import Model

SHAPE = (3, 50, 70)


@pytest.fixture
def model():
    network = Model()
    network.op("NEG", network.input(SHAPE))
    return litecl.Model(network.build())


@pytest.fixture
def x():
    return np.random.default_rng(0).random(SHAPE, np.float32)


class Foreign:
    """Offers an array through DLPack alone. As a GPU's tensor, it gives only copies on the host."""

    def __init__(self, array, device=1):
        self._array, self._device = array, device

    def __dlpack_device__(self):
        return self._device, 0

    def __dlpack__(self, *, dl_device=None, **_):
        if self._device != 1 and dl_device != (1, 0):
            raise BufferError("it is not on the host")
        return self._array.__dlpack__()


@pytest.mark.parametrize("device", [1, 10], ids=["host", "another vendor's GPU"])
def test_any_dlpack_tensor_is_an_input(model, x, device):
    np.testing.assert_array_equal(model.run([Foreign(np.asfortranarray(x), device)])[0], -x)
    with pytest.raises(TypeError, match="float64"):
        model.run(Foreign(x.astype(float), device))


def test_an_export_is_a_copy(model, x):
    [y] = model.run(x)
    np.testing.assert_array_equal(np.from_dlpack(y, device="cpu"), -x)
    assert not np.shares_memory(np.from_dlpack(y, device="cpu"), y.numpy())
    assert np.from_dlpack(y, device="cpu").flags.writeable
    with pytest.raises(BufferError, match="copies"):
        y.__dlpack__(copy=False)


def test_strided_tensors_are_gathered_on_the_device(x):
    whole, view = litecl.Tensor(x), x.transpose(2, 0, 1)[::-2, :, 3:]
    strides, first = [step // 4 for step in view.strides], (view.ctypes.data - x.ctypes.data) // 4
    work = GatherWork(whole._lanes.device, view.shape, tuple(strides), first, 4)
    dense = submit(whole._lanes.of_thread(), work, [whole._value])
    np.testing.assert_array_equal(dense.read(Place(0, view.nbytes, view.shape, x.dtype)), view)


@pytest.fixture
def on_cuda(x):
    """Fails any read on the host."""
    if litecl.Tensor(x).__dlpack_device__()[0] != 2:
        pytest.skip("the device is no NVIDIA GPU")
    with mock.patch.object(Submission, "read", side_effect=AssertionError):
        yield


def test_pytorch(model, x, on_cuda):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(x).cuda()
    for given in (
        tensor,
        tensor.permute(2, 0, 1).contiguous().permute(1, 2, 0),
        tensor[:1].expand(SHAPE),
        tensor.cpu(),
    ):
        result = torch.from_dlpack(model.run(given)[0])
        assert result.is_cuda and torch.equal(result, -given.cuda())
    for values in (np.zeros((0, 3), np.float16), np.bool_([1, 0]), np.int64(7)):
        np.testing.assert_array_equal(torch.from_dlpack(litecl.Tensor(values)).cpu(), values)
    for bad in (tensor.bfloat16(), tensor.double(), tensor.clone().requires_grad_()):
        with pytest.raises(TypeError, match="float32"):
            model.run(bad)


def test_pytorchs_streams_are_ordered_with_litecls_work(model, on_cuda):
    torch = pytest.importorskip("torch")
    sums, descriptors = [], None
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(SHAPE, device="cuda")
        for number in range(1, 30):
            torch.cuda._sleep(2_000_000)
            result = torch.from_dlpack(model.run(tensor.fill_(number))[0])
            tensor.fill_(0)
            torch.cuda._sleep(2_000_000)  # so that the result is dropped before it is read
            sums.append(result.mean())
            del result
            descriptors = descriptors or len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        assert [round(float(x)) for x in sums] == [-number for number in range(1, 30)]
    held = [torch.from_dlpack(model.run(tensor)[0]) for _ in range(200)]
    del held
    model.run(tensor)[0].wait()
    assert len(os.listdir("/proc/self/fd")) < descriptors + 130  # noqa: PTH208


def test_cupy(model, x, on_cuda):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        np.testing.assert_array_equal(
            cupy.from_dlpack(model.run(cupy.asarray(x)[:, ::-1])[0]).get(), -x[:, ::-1]
        )
