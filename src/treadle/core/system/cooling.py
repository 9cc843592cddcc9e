"""Temperatures and fans."""

from __future__ import annotations

from numbers import Integral
from typing import NamedTuple

from treadle.core.system import nvml
from treadle.core.system.exceptions import FunctionNotFoundError, NotSupportedError
from treadle.core.system.typing import (
    FanControlPolicy,
    TemperatureThresholds,
    ThermalController,
    ThermalTarget,
)

_CHIP_SENSOR = 0
_MAX_SENSORS = 3


class ThermalSensor(NamedTuple):
    """A sensor, its range and its reading, in degrees Celsius."""

    controller: ThermalController
    default_min_temp: int
    default_max_temp: int
    current_temp: int
    target: ThermalTarget


class Temperature(nvml.Part):
    """A GPU's temperatures, in degrees Celsius."""

    __slots__ = ()

    def get_sensor(self) -> int:
        """The temperature of the chip."""
        try:
            return self._number("nvmlDeviceGetTemperatureV", _CHIP_SENSOR)
        except FunctionNotFoundError:  # Older drivers have only the call that this one replaces.
            return self._number("nvmlDeviceGetTemperature", _CHIP_SENSOR)

    def get_threshold(self, threshold_type: TemperatureThresholds | str) -> int:
        """The temperature at which the GPU slows down, shuts down, and so on."""
        threshold = int(TemperatureThresholds(threshold_type))
        return self._number("nvmlDeviceGetTemperatureThreshold", threshold)

    @property
    def margin(self) -> int:
        """How much warmer the GPU can get before it slows down."""
        return self._number("nvmlDeviceGetMarginTemperature")

    def get_thermal_settings(
        self, sensor_index: ThermalTarget | str | int
    ) -> tuple[ThermalSensor, ...]:
        """The sensors that measure a target, such as "gpu" or "all", or the one with an index."""
        if isinstance(sensor_index, Integral) and sensor_index != int(ThermalTarget.ALL):
            return self._sensors(nvml.checked("a sensor's index", int(sensor_index), _MAX_SENSORS))
        target = ThermalTarget(sensor_index)
        sensors = self._sensors(int(ThermalTarget.ALL))
        return tuple(sensor for sensor in sensors if target in (sensor.target, ThermalTarget.ALL))

    def _sensors(self, index: int) -> tuple[ThermalSensor, ...]:
        found = nvml.get("c_nvmlGpuThermalSettings_t")()
        nvml.fill("nvmlDeviceGetThermalSettings", self._handle, index, outputs=(found,))
        return tuple(
            ThermalSensor(
                ThermalController._find(sensor.controller) or ThermalController.UNKNOWN,
                sensor.defaultMinTemp,
                sensor.defaultMaxTemp,
                sensor.currentTemp,
                ThermalTarget._find(sensor.target) or ThermalTarget.NONE,
            )
            for sensor in found.sensor[: found.count]
        )


class FanInfo(nvml.Part):
    """One fan of a GPU. Its speeds are those that the driver asks for, even if it is stuck."""

    __slots__ = ("_fan",)

    def __init__(self, handle: object, fan: int) -> None:
        super().__init__(handle)
        if not (count := self._number("nvmlDeviceGetNumFans")):
            raise NotSupportedError("this GPU has no fans of its own")
        self._fan = nvml.checked("a fan's number", fan, count)

    @property
    def speed(self) -> int:
        """The speed in percent. Setting it, as an administrator, ends the driver's control."""
        return self._number("nvmlDeviceGetFanSpeed_v2", self._fan)

    @speed.setter
    def speed(self, speed: int) -> None:
        percent = nvml.checked("a fan's speed in percent", speed, 101)
        nvml.call("nvmlDeviceSetFanSpeed_v2", self._handle, self._fan, percent)

    @property
    def speed_rpm(self) -> int:
        """The speed in turns a minute."""
        found = nvml.get("c_nvmlFanSpeedInfo_t")(nvml.get("nvmlFanSpeedInfo_v1"), self._fan)
        nvml.fill("nvmlDeviceGetFanSpeedRPM", self._handle, outputs=(found,))
        return int(found.speed)

    @property
    def target_speed(self) -> int:
        """The speed in percent that the fan is heading for."""
        return self._number("nvmlDeviceGetTargetFanSpeed", self._fan)

    @property
    def min_max_speed(self) -> tuple[int, int]:
        """The lowest and highest speeds in percent that can be set."""
        low, high = self._numbers("nvmlDeviceGetMinMaxFanSpeed", count=2)
        return low, high

    @property
    def control_policy(self) -> FanControlPolicy:
        """What decides the speed."""
        (policy,) = self._numbers("nvmlDeviceGetFanControlPolicy_v2", self._fan, count=1)
        return FanControlPolicy(policy)

    def set_default_speed(self) -> None:
        """Give the fan back to the driver's control."""
        nvml.call("nvmlDeviceSetDefaultFanSpeed_v2", self._handle, self._fan)
