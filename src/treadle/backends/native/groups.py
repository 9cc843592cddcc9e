"""Sub-devices of the CPU: groups of cores, each with workers, queues and pools of its own."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from treadle.backends.facts import NEXT_DOMAIN, NO_DOMAIN, Facts
from treadle.backends.interface import Partition, partition_property
from treadle.backends.native import topology
from treadle.backends.native.device import NativeDevice
from treadle.backends.native.topology import Cores
from treadle.compiler.interruptions import cached_property, uninterrupted


class CoreGroup(NativeDevice):
    """A launch's caller is one of its threads, and starts the workers, which inherit its cores."""

    def __init__(self, parent: NativeDevice, cores: Cores, partition: Partition) -> None:
        super().__init__()
        self.parent = parent
        self.cores = cores
        self._partition = partition

    @property
    def threads(self) -> int:
        return len(self.cores)

    @cached_property
    def facts(self) -> Facts:
        with uninterrupted():
            from treadle.backends.native.facts import facts_of
        domain = self._partition if isinstance(self._partition, str) else NO_DOMAIN
        return facts_of(self)._replace(
            partition_type_property=partition_property(self._partition),
            partition_type_affinity_domain=domain,
        )

    def on_own_cores(self, function: Callable[..., None]) -> Callable[..., None]:
        return topology.pinned(function, self.cores)

    def adopt_thread(self) -> None:
        topology.pin_thread(self.cores)


def split(parent: NativeDevice, partition: Partition) -> list[CoreGroup]:
    cores = parent.cores
    if isinstance(partition, str):
        domains = topology.groups(cores)
        if partition == NEXT_DOMAIN:
            partition = next(domain for domain in domains if len(domains[domain]) > 1)
        groups = domains[partition]
    else:
        counts = (
            [partition] * (len(cores) // partition) if isinstance(partition, int) else partition
        )
        ends = itertools.accumulate(counts, initial=0)
        groups = [cores[start:end] for start, end in itertools.pairwise(ends)]
    return [CoreGroup(parent, group, partition) for group in groups]
