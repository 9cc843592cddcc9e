"""A GPU's place on the PCI bus, and its link."""

from __future__ import annotations

from treadle.core.system import nvml

_SENT, _RECEIVED = 0, 1


class PciInfo(nvml.Part):
    """A GPU's address, identity and PCI Express link."""

    __slots__ = ("_address",)

    def __init__(self, handle: object) -> None:
        super().__init__(handle)
        self._address = nvml.call("nvmlDeviceGetPciInfo", handle)

    @property
    def bus_id(self) -> str:
        """The address as domain:bus:device.function, with NVML's eight digits for the domain."""
        return str(self._address.busId)

    @property
    def domain(self) -> int:
        """The domain that the bus is in."""
        return int(self._address.domain)

    @property
    def bus(self) -> int:
        """The bus that the GPU is on."""
        return int(self._address.bus)

    @property
    def device(self) -> int:
        """The GPU's number on its bus."""
        return int(self._address.device)

    @property
    def vendor_id(self) -> int:
        """The maker's PCI number, 0x10DE for NVIDIA."""
        return int(self._address.pciDeviceId & 0xFFFF)

    @property
    def device_id(self) -> int:
        """The model's PCI number."""
        return int(self._address.pciDeviceId >> 16)

    @property
    def link_generation(self) -> int:
        """The newest generation that both the GPU and the machine support."""
        return self._number("nvmlDeviceGetMaxPcieLinkGeneration")

    @property
    def max_link_generation(self) -> int:
        """The newest generation that the GPU supports."""
        return self._number("nvmlDeviceGetGpuMaxPcieLinkGeneration")

    @property
    def current_link_generation(self) -> int:
        """The generation in use, which may drop while the GPU is idle."""
        return self._number("nvmlDeviceGetCurrPcieLinkGeneration")

    @property
    def max_link_width(self) -> int:
        """The most lanes that both the GPU and the machine support."""
        return self._number("nvmlDeviceGetMaxPcieLinkWidth")

    @property
    def current_link_width(self) -> int:
        """The lanes in use."""
        return self._number("nvmlDeviceGetCurrPcieLinkWidth")

    @property
    def rx_throughput(self) -> int:
        """The KB/s that the GPU receives, counted over 20 ms."""
        return self._number("nvmlDeviceGetPcieThroughput", _RECEIVED)

    @property
    def tx_throughput(self) -> int:
        """The KB/s that the GPU sends, counted over 20 ms."""
        return self._number("nvmlDeviceGetPcieThroughput", _SENT)

    @property
    def replay_counter(self) -> int:
        """How many packets had to be sent again."""
        return self._number("nvmlDeviceGetPcieReplayCounter")
