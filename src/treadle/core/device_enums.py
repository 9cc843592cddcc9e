"""dpctl's enums for what a device can do. `core.typing` exports them, and loads them on use."""

from __future__ import annotations

from treadle.core.typing import Choice


class EventStatusType(Choice):
    """How far the work before an event has come."""

    UNKNOWN_STATUS = "unknown_status"
    SUBMITTED = "submitted"
    RUNNING = "running"
    COMPLETE = "complete"


EventStatusType.UNKNOWN_STATUS.__doc__ = (
    "The driver reports a failure, or the event was recorded during capture."
)
EventStatusType.SUBMITTED.__doc__ = (
    "The work is waiting, or the driver does not tell whether it has started."
)
EventStatusType.RUNNING.__doc__ = "The work is under way."
EventStatusType.COMPLETE.__doc__ = "The work has finished."


class GlobalMemCacheType(Choice):
    """How a device caches its global memory."""

    INDETERMINATE = "indeterminate"
    NONE = "none"
    READ_ONLY = "read_only"
    READ_WRITE = "read_write"


GlobalMemCacheType.INDETERMINATE.__doc__ = "The driver's answer is none of the others."
GlobalMemCacheType.NONE.__doc__ = "It does not."
GlobalMemCacheType.READ_ONLY.__doc__ = "For reads alone."
GlobalMemCacheType.READ_WRITE.__doc__ = "For reads and writes."


class LocalMemType(Choice):
    """Where a device keeps what OpenCL calls local memory, and CUDA shared memory."""

    NONE = "none"
    LOCAL = "local"
    GLOBAL_MEM = "global_mem"


LocalMemType.NONE.__doc__ = "It has none."
LocalMemType.LOCAL.__doc__ = "In storage of its own."
LocalMemType.GLOBAL_MEM.__doc__ = "In global memory."


class PartitionProperty(Choice):
    """How a device is split into sub-devices."""

    NO_PARTITION = "no_partition"
    PARTITION_EQUALLY = "partition_equally"
    PARTITION_BY_COUNTS = "partition_by_counts"
    PARTITION_BY_AFFINITY_DOMAIN = "partition_by_affinity_domain"


PartitionProperty.NO_PARTITION.__doc__ = "It is not: this is a root device."
PartitionProperty.PARTITION_EQUALLY.__doc__ = "Into as many as fit of one size."
PartitionProperty.PARTITION_BY_COUNTS.__doc__ = "Into one for each size in a list."
PartitionProperty.PARTITION_BY_AFFINITY_DOMAIN.__doc__ = "Into one for each cache or NUMA node."


class FpConfig(Choice):
    """What a device's arithmetic does for one type of float."""

    DENORM = "denorm"
    INF_NAN = "inf_nan"
    ROUND_TO_NEAREST = "round_to_nearest"
    ROUND_TO_ZERO = "round_to_zero"
    ROUND_TO_INF = "round_to_inf"
    FMA = "fma"
    CORRECTLY_ROUNDED_DIVIDE_SQRT = "correctly_rounded_divide_sqrt"
    SOFT_FLOAT = "soft_float"


FpConfig.DENORM.__doc__ = "It keeps subnormal numbers."
FpConfig.INF_NAN.__doc__ = "It has infinities and NaNs."
FpConfig.ROUND_TO_NEAREST.__doc__ = "It can round to the nearest, and ties to even."
FpConfig.ROUND_TO_ZERO.__doc__ = "It can round towards zero."
FpConfig.ROUND_TO_INF.__doc__ = "It can round towards either infinity."
FpConfig.FMA.__doc__ = "It can multiply and add with one rounding."
FpConfig.CORRECTLY_ROUNDED_DIVIDE_SQRT.__doc__ = (
    "It can round quotients and square roots correctly."
)
FpConfig.SOFT_FLOAT.__doc__ = "It is done in software, or through another type."


class MemoryOrder(Choice):
    """How an atomic or a fence orders the accesses around it, as in C++."""

    RELAXED = "relaxed"
    ACQUIRE = "acquire"
    RELEASE = "release"
    ACQ_REL = "acq_rel"
    SEQ_CST = "seq_cst"


MemoryOrder.RELAXED.__doc__ = "It does not."
MemoryOrder.ACQUIRE.__doc__ = "Later accesses stay after it."
MemoryOrder.RELEASE.__doc__ = "Earlier accesses stay before it."
MemoryOrder.ACQ_REL.__doc__ = "Both ACQUIRE and RELEASE."
MemoryOrder.SEQ_CST.__doc__ = "As ACQ_REL, and all threads see such operations in one order."


class MemoryScope(Choice):
    """The threads for which an atomic or a fence holds."""

    WORK_ITEM = "work_item"
    SUB_GROUP = "sub_group"
    WORK_GROUP = "work_group"
    DEVICE = "device"
    SYSTEM = "system"


MemoryScope.WORK_ITEM.__doc__ = "The thread itself."
MemoryScope.SUB_GROUP.__doc__ = "Its warp."
MemoryScope.WORK_GROUP.__doc__ = "Its block."
MemoryScope.DEVICE.__doc__ = "All on the device."
MemoryScope.SYSTEM.__doc__ = "Those of the host and of other devices too."
