"""Stand-ins for other libraries, and kernels that give a missing wait time to show."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

import treadle as td
from treadle.backends.interface import OPENCL

N = 32


@td.jit
def fill_slowly(x, value):
    for _ in range(50):
        td.nanosleep(1_000_000)
    x[td.grid(1)] = value


@td.jit
def copy(source, target):
    target[td.grid(1)] = source[td.grid(1)]


def warm_up():
    """Load both kernels, since that may wait for the whole device."""
    x = td.zeros(N, td.int32)
    fill_slowly[1, N](x, 0)
    copy[1, N](x, x)
    td.synchronize()


def settle():
    """Wait until all that was dropped is released. One release may lead to another."""
    for _ in range(4):
        for device in td.Device.get_all_devices():
            device.sync()


def has_cuda_interface():
    return hasattr(td.zeros(0), "__cuda_array_interface__")


def require_cuda_interface():
    if not has_cuda_interface():
        pytest.skip("the device has no CUDA array interface")


def require_capsules():
    if td.zeros(0).__dlpack_device__()[0] == OPENCL:
        pytest.skip("DLPack cannot share the device's memory")


def require_mapped_memory():
    if not td.Device().properties.can_map_host_memory:
        pytest.skip("the device cannot use the host's memory in place")


def address(array):
    return array._view.ctypes.data


class Foreign:
    """An array of another library, which speaks DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldForeign(Foreign):
    """One from before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class Handmade(Foreign):
    """One whose capsule a function edits through `fields`."""

    def __init__(self, array, edit):
        self.array, self.edit = array, edit

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        self.edit(fields(capsule))
        return capsule


def described(array, **changes):
    """An array that has only the CUDA array interface."""
    interface = array.__cuda_array_interface__ | changes
    return SimpleNamespace(__cuda_array_interface__=interface, array=array)


def capsule_pointer(capsule, name):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


# DLManagedTensorVersioned, as dlpack.h lays it out.
MANAGED = np.dtype(
    [
        ("major", "u4"), ("minor", "u4"), ("context", "u8"), ("deleter", "u8"), ("flags", "u8"),
        ("data", "u8"), ("device", "i4", 2), ("ndim", "i4"), ("code", "u1"), ("bits", "u1"),
        ("lanes", "u2"), ("shape", "u8"), ("strides", "u8"), ("byte_offset", "u8"),
    ]
)  # fmt: skip


def fields(capsule):
    """The structure in a versioned capsule, in place. It is valid while the capsule lives."""
    start = capsule_pointer(capsule, b"dltensor_versioned")
    return np.frombuffer((ctypes.c_char * MANAGED.itemsize).from_address(start), MANAGED)[0]
