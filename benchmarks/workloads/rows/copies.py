"""Making, copying and filling an array."""

import numpy as np

from benchmarks.workloads.rows.row import A, Row, alike, items


def assign(xp, target, source):
    target[...] = source


def zero(xp, x):
    x[...] = 0


def check_one_int64(results, _):
    [result] = results
    np.testing.assert_equal((result.shape, result.dtype), ((1,), np.int64))


ROWS = {
    "construct": alike(
        [items(1)],
        lambda xp, _: xp.empty(1, dtype=xp.int64),
        torch=lambda torch, x: x.new_empty(1, dtype=torch.int64),
        check=check_one_int64,
        waits=False,
        calls=100,
    ),
    "copy": alike([A], lambda xp, x: x.copy(), torch=lambda torch, x: x.clone()),
    "copyto!/cpu_to_gpu": Row(
        [A, A],
        treadle=lambda td, x, host: x.copy_to_device(host),
        numpy=assign,
        torch=lambda torch, x, host: x.copy_(host),
        cupy=lambda cupy, x, host: x.set(host),
        is_in_place=True,
        host_inputs=1,
    ),
    "copyto!/gpu_to_cpu": Row(
        [A, A],
        treadle=lambda td, x, host: x.copy_to_host(host),
        numpy=lambda np, x, host: np.copyto(host, x),
        torch=lambda torch, x, host: host.copy_(x),
        cupy=lambda cupy, x, host: x.get(out=host),
        is_in_place=True,
        host_inputs=1,
    ),
    "copyto!/gpu_to_gpu": alike([A, A], assign, is_in_place=True),
    "broadcast": alike([A], zero, torch=lambda torch, x: x.zero_(), is_in_place=True),
}
