"""Tensors share memory with NumPy and PyTorch, by every route."""

import ctypes
import gc
import re
import weakref

import numpy as np
import pytest

import aneext

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_view_is_of_the_same_zeros(device, dtype):
    tensor = aneext.Tensor((2, 3), dtype, device)
    assert (tensor.shape, tensor.dtype, len(tensor)) == ((2, 3), np.dtype(dtype), 2)
    assert tensor.strides[0] == (64 if device == "ane" else 3 * tensor.dtype.itemsize)
    views = [
        np.asarray(tensor),
        np.asarray(memoryview(tensor)),
        np.from_dlpack(tensor),
        tensor[...],
    ]
    views.append(np.asarray(aneext.Tensor.from_dlpack(views[0])))
    assert not views[0].any()
    tensor[1, 2] = 1
    for view in views:
        assert (view.ctypes.data, view.strides) == (views[0].ctypes.data, tensor.strides)
        np.testing.assert_array_equal(view, np.array([[0, 0, 0], [0, 0, 1]], dtype), strict=True)


def test_pytorch_both_ways(device):
    import torch

    tensor = aneext.Tensor((2, 3), "float16", device)
    torch.from_dlpack(tensor)[1, 1] = 5
    assert tensor[1, 1] == 5
    source = torch.zeros(4, 6).T[1:]
    shared = aneext.Tensor.from_dlpack(source)
    shared[2, 3] = 7
    assert source[2, 3] == 7 and np.asarray(shared).ctypes.data == source.data_ptr()
    tensor[...] = torch.ones(2, 3)
    assert tensor[...].sum() == 6
    with pytest.raises(aneext.InputError, match="DLPack type"):
        aneext.Tensor.from_dlpack(torch.zeros(2, dtype=torch.bfloat16))


def test_a_producer_of_the_older_dlpack():
    array = np.zeros(3)

    class Older:
        def __dlpack__(self):
            return array.__dlpack__()

    aneext.Tensor.from_dlpack(Older())[1] = 2
    assert array[1] == 2


def test_a_tensor_keeps_the_array_alive_and_no_longer():
    array = np.arange(3.0)
    alive = weakref.ref(array)
    view = aneext.Tensor.from_dlpack(array)[1:]
    del array
    gc.collect()
    assert alive() is not None and view.tolist() == [1, 2]
    del view
    assert alive() is None


def test_assignment_is_numpys(device):
    tensor, expected = aneext.Tensor((3, 4), "float32", device), np.zeros((3, 4), np.float32)
    for target in (tensor, expected):
        target[...] = np.arange(12).reshape(3, 4)
        target[...] = target[::-1, ::-1]
        target[:, 1] = -1
        target[[0, 2], 2:] = [[0.5, 1.5]]
        target[target[...] > 6] = 6
    np.testing.assert_array_equal(tensor, expected)
    with pytest.raises(IndexError):
        tensor[3] = 0
    with pytest.raises(aneext.InputError, match="broadcast"):
        tensor[...] = np.zeros(5)


@pytest.mark.parametrize("key", [..., slice(None), [0, 1]])
@pytest.mark.parametrize(("dtype", "value"), [("int8", 300), ("int32", 0.5), ("float16", 1e5)])
def test_assigning_a_value_that_does_not_fit_raises(key, dtype, value):
    with pytest.raises(aneext.InputError, match=f"does not fit {dtype}"):
        aneext.Tensor((2,), dtype, "cpu")[key] = np.array([1, value])


def test_padded_rows_never_pass_for_contiguous_bytes(engine):
    tensor = aneext.Tensor((2, 3), "uint8", engine)
    tensor[...] = [[1, 2, 3], [4, 5, 6]]
    assert bytes(tensor) == bytes([1, 2, 3, 4, 5, 6])
    with pytest.raises(BufferError):
        np.frombuffer(tensor, np.uint8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: aneext.Tensor((2, -1), "float16"), "cannot have the shape"),
        (lambda: aneext.Tensor((2.5,), "float16"), "a sequence of integers"),
        (lambda: aneext.Tensor((2**40, 2**40), "float16"), "passes the limit"),
        (lambda: aneext.Tensor((1,) * 13, "float16"), "rank is at most 12"),
        (lambda: aneext.Tensor((2,), "complex64"), "expected a dtype"),
        (lambda: aneext.Tensor((2,), "float16", "gpu"), "device must be"),
        (lambda: aneext.Tensor.from_dlpack(np.zeros(3)[::-1]), "not negative"),
        (lambda: aneext.Tensor.from_dlpack(np.broadcast_to(0.0, 3)), "read"),
        (lambda: aneext.Tensor.from_dlpack(np.zeros(3, ">f4")), "cannot be shared"),
        (lambda: aneext.Tensor.from_surface(0, aneext.TensorSpec("", (2,), "f2")), "address"),
        (lambda: aneext.Tensor.from_surface(64, None), "must be a TensorSpec"),
    ],
)
def test_wrong_tensors(make, message):
    with pytest.raises(aneext.InputError, match=re.escape(message)):
        make()


def test_a_foreign_surface_is_checked_retained_and_released(double):
    before = double.count("surfaces")
    surface = double.create_surface(128)
    with pytest.raises(aneext.InputError):
        aneext.Tensor.from_surface(surface, aneext.TensorSpec("x", (1000, 3), np.float16))
    tensor = aneext.Tensor.from_surface(
        ctypes.c_void_p(surface), aneext.TensorSpec("x", (2, 3), "f2")
    )
    double.release_surface(surface)
    assert (tensor.surface, tensor.strides) == (surface, (64, 2))
    assert np.asarray(tensor).ctypes.data == double.surface_address(surface)
    del tensor
    assert double.count("surfaces") == before
