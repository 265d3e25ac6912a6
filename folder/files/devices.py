"""Device configurations, which onnx_ir reads. It checks them only when it writes them, which is too late."""

from __future__ import annotations  # onnx 1.17 has none of these messages

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import onnx
import onnx_ir as ir

from folder.errors import ModelError
from folder.files.namespaces import Namespace


class Devices:
    def __init__(self, protos: Iterable[onnx.DeviceConfigurationProto]) -> None:
        self._by_name = {proto.name: ir.serde.deserialize_model_configuration(proto) for proto in protos}
        with _refusing_faults():
            for configuration in self._by_name.values():
                ir.serde.serialize_model_configuration(configuration)

    def of_model(self) -> tuple[ir.ModelConfiguration, ...]:
        return tuple(self._by_name.values())

    def of_node(self, node: onnx.NodeProto, scope: Namespace) -> tuple[ir.NodeDeviceConfiguration, ...]:
        return tuple(self._decode(proto, scope) for proto in node.device_configurations)

    def _decode(
        self, proto: onnx.NodeDeviceConfigurationProto, scope: Namespace
    ) -> ir.NodeDeviceConfiguration:
        with _refusing_faults():
            device = ir.serde.deserialize_node_device_configuration(proto, scope.visible())
            ir.serde.serialize_node_device_configuration(device)
        configuration = self._by_name.get(proto.configuration_id, device.configuration)
        return dataclasses.replace(device, configuration=configuration)


@contextmanager
def _refusing_faults() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ModelError("a device configuration has a missing or malformed name") from error
