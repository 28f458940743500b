import runpy
from pathlib import Path

from google.protobuf import descriptor_pool

from sidecar import protocol
from sidecar.descriptor import Contract, Descriptor, Parameter, ParameterType, Port
from sidecar.protocol import generated
from sidecar.protocol.generated import ankka_pb2, packed_pb2
from sidecar.protocol.spec import from_spec, to_spec

GENERATOR = Path(__file__).parents[3] / "proto" / "generate.py"


def test_the_stubs_are_those_of_the_proto_files():
    folder = Path(generated.__file__).parent
    committed = {path.name: path.read_text() for path in folder.glob("*_pb2.py*")}
    assert committed == runpy.run_path(str(GENERATOR))["stubs"](), "run proto/generate.py"


def test_the_method_paths_are_those_of_the_proto_files():
    declared = {
        f"/{service.full_name}/{method.name}"
        for module in (ankka_pb2, packed_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    }
    assert declared == {
        protocol.DISCOVER,
        protocol.REPORT_ERROR,
        protocol.ANKKA_RUN,
        protocol.PACKED_PROBE,
        protocol.PACKED_RUN,
    }


def test_the_stubs_leave_the_default_pool_to_other_libraries():
    assert ankka_pb2.DESCRIPTOR.pool is not descriptor_pool.Default()


def test_a_descriptor_survives_discovery():
    descriptor = Descriptor(
        name="router",
        description="Sorts carts.",
        inlets=(Port("in", Contract("json", "cart.v1", "abc=")),),
        outlets=(Port("out", Contract("avro", "cart.v2", "def=")),),
        parameters=tuple(Parameter(kind.name, kind, "1", "About it.") for kind in ParameterType),
        sdk_name="ours",
        sdk_version="1.2",
    )
    wire = to_spec(descriptor).SerializeToString()
    assert from_spec(ankka_pb2.Spec.FromString(wire)) == descriptor
