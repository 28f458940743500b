"""The two protocols between the sidecar and a streamlet. `proto/` is their specification."""

from sidecar.descriptor import PROTOCOL_VERSION as PROTOCOL_VERSION

ANKKA = "ankka.flow.v1"
PACKED = "flow.packed.v1"

# gRPC method paths. There are no service stubs, because the conversations use codecs of their own.
DISCOVER = f"/{ANKKA}.Discovery/Discover"
REPORT_ERROR = f"/{ANKKA}.Discovery/ReportError"
ANKKA_RUN = f"/{ANKKA}.Streamlet/Run"
PACKED_PROBE = f"/{PACKED}.Streamlet/Probe"
PACKED_RUN = f"/{PACKED}.Streamlet/Run"

# Metadata on either Run call: FLOW_EMITS_MAX_BYTES, in decimal. `Start` is not ours to add to.
EMITS_MAX_BYTES_KEY = "flow-emits-max-bytes"


class MalformedMessage(Exception):
    """The peer sent a message that is empty or cannot be parsed."""
