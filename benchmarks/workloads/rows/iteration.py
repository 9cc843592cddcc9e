"""Reading, selecting and finding items."""

from benchmarks.workloads.rows.row import BOOLS, FLOATS, INTEGERS, A, Row, alike


def is_true(item):
    return item


def is_odd(item):
    return item & 1 == 1


ROWS = {
    "iteration/scalar": alike(
        [FLOATS], lambda xp, v: [float(v[i]) for i in range(10)], waits=False, calls=10
    ),
    "iteration/logical": alike([FLOATS, BOOLS], lambda xp, v, b: v[b], waits=False),
    "iteration/findall/bool": alike(
        [BOOLS],
        lambda xp, b: xp.flatnonzero(b),
        torch=lambda torch, b: b.nonzero().view(-1),
        waits=False,
    ),
    "iteration/findall/int": alike(
        [INTEGERS],
        lambda xp, k: xp.flatnonzero(k & 1),
        torch=lambda torch, k: (k & 1).nonzero().view(-1),
        waits=False,
    ),
    "iteration/findfirst/bool": Row(
        [BOOLS],
        treadle=lambda td, b: int(td.find_first(is_true, b)),
        numpy=lambda xp, b: int(b.argmax()),
        torch=lambda torch, b: int(b.view(torch.uint8).argmax()),
        waits=False,
        calls=10,
    ),
    "iteration/findfirst/int": alike(
        [INTEGERS],
        lambda xp, k: int((k & 1).argmax()),
        treadle=lambda td, k: int(td.find_first(is_odd, k)),
        waits=False,
    ),
    "iteration/findmin/1d": alike(
        [FLOATS], lambda xp, v: (v.min(), v.argmin()), torch=lambda torch, v: v.min(0)
    ),
    "iteration/findmin/2d": alike(
        [A], lambda xp, x: (x.min(1), x.argmin(1)), torch=lambda torch, x: x.min(1)
    ),
}
