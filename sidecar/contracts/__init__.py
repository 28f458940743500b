"""Data contracts: the owner, schema, quality and SLA behind a port's schema name.

Whatever is refused raises `ContractError`. `sidecar.contracts.schemas` reads schemas, and
`sidecar.contracts.compatibility` compares them.
"""

from sidecar.contracts.alerts import AlertRules, alert_rules
from sidecar.contracts.commitments import Commitment
from sidecar.contracts.compatibility import Mode
from sidecar.contracts.drafting import Draft, draft_contract
from sidecar.contracts.errors import ContractError
from sidecar.contracts.evolution import changes
from sidecar.contracts.expectations import Expectation
from sidecar.contracts.gate import quality_gate
from sidecar.contracts.model import Contract, Deprecation, Status
from sidecar.contracts.naming import Version
from sidecar.contracts.odcs.reading import load_contract
from sidecar.contracts.sampling import Sample, SampleReport, check_sample
from sidecar.contracts.store import Publication, Store
from sidecar.contracts.verification import Verification, verify_pipeline

__all__ = [
    "AlertRules",
    "Commitment",
    "Contract",
    "ContractError",
    "Deprecation",
    "Draft",
    "Expectation",
    "Mode",
    "Publication",
    "Sample",
    "SampleReport",
    "Status",
    "Store",
    "Verification",
    "Version",
    "alert_rules",
    "changes",
    "check_sample",
    "draft_contract",
    "load_contract",
    "quality_gate",
    "verify_pipeline",
]
