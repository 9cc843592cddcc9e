"""Forks a busy process. The child must be able to work on the CPU, whatever it interrupted."""

import faulthandler
import os
import signal
import sys
import traceback

import psutil

import treadle as td

from . import activities


def fail_after(seconds):
    """Print every thread's stack and die, unless this is called again in time."""
    faulthandler.register(signal.SIGALRM, chain=True)  # Its own timer would not survive a fork.
    signal.setitimer(signal.ITIMER_REAL, seconds)


def fork(rng, timeout):
    device, seed = td.Device(), rng.spawn(1)[0]
    if not (child := os.fork()):
        try:
            fail_after(timeout)
            _be_child(device, seed)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"a forked child ended with status {status}"


def _be_child(parents_device, rng):
    with td.Device("cpu") as cpu:
        if cpu != parents_device:
            with activities.raises(td.TreadleError), parents_device:
                activities.launches(rng)
        with td.use_stream(rng.choice([cpu.default_stream, cpu.create_stream()])):
            activities.new_kernels(rng)
            activities.graphs(rng)
            if sys.platform == "linux":
                _run_out_of_memory(rng)


def _run_out_of_memory(rng):
    activities.add.specialize(td.zeros(1, td.int32), 1)  # LLVM aborts if it finds no memory.
    process, room, held = psutil.Process(), 512 << 20, []
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + room, psutil.RLIM_INFINITY))
    with activities.raises(MemoryError):
        for _ in range(100):
            held.append(td.empty(room // 8, td.uint8))
    held.clear()
    td.empty(room * 3 // 4, td.uint8)  # For this the pool must give its idle blocks up.
    activities.host_arrays(rng)
