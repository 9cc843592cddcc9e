"""A case's call of CUB, built by nvcc into a library that ctypes calls."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np

import treadle as td
from benchmarks.gpu.worker import TIMEOUT_SECONDS, Failure

TYPES = {"float32": "float", "int32": "int", "uint32": "unsigned", "int64": "long long"}

SOURCE = """
#include <cub/device/{header}.cuh>

extern "C" const char *run(void *temp, size_t &bytes, int n, {parameters}) {{
    cudaError_t status = {call};
    return status ? cudaGetErrorString(status) : nullptr;
}}
"""


def source_of(case):
    header = re.sub(r"\B(?=[A-Z])", "_", re.search(r"cub::(\w+)", case.cub)[1]).lower()
    parameters = [
        f"{TYPES.get(x.dtype.name, 'void')} *{role}{i}"
        for role, arrays in [("in", case.inputs), ("out", case.expected)]
        for i, x in enumerate(arrays)
    ]
    return SOURCE.format(header=header, parameters=", ".join(parameters), call=case.cub)


def build(case, arch, library):
    """The path of the library, or a `Failure`."""
    source = Path(library).with_suffix(".cu")
    source.write_text(source_of(case))
    options = [f"-arch=sm_{arch}", "-O3", "-std=c++17", "--extended-lambda", "-Xcompiler=-fPIC"]
    command = ["nvcc", *options, "--shared", "-o", library, source]
    try:
        subprocess.run(command, capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS)
    except subprocess.CalledProcessError as error:
        errors = [line for line in error.stderr.splitlines() if "error" in line]
        return Failure(f"nvcc: {errors[0] if errors else error.stderr[-250:]}")
    except subprocess.TimeoutExpired:
        return Failure(f"nvcc did not finish in {TIMEOUT_SECONDS} seconds")
    return library


def call(library, n, arrays):
    """The call to time, with its temporary storage allocated."""
    function, size = ctypes.CDLL(library).run, ctypes.c_size_t(1)
    function.restype = ctypes.c_char_p
    arguments = [ctypes.byref(size), n, *map(address, arrays)]

    def run(storage):
        if message := function(storage, *arguments):
            raise RuntimeError(message.decode())

    run(None)
    temp = td.device_array(size.value, np.uint8)
    storage = address(temp)
    return lambda keep_alive=temp: run(storage)


def address(array):
    return ctypes.c_void_p(array.__cuda_array_interface__["data"][0])
