import re
import subprocess

import pytest
import yaml

from sidecar.observability.metric_table import Metric
from tests.support.contracts import flow, sla
from tests.support.monitoring import prometheus_program

OWNER = 'a "{{ .Bad }} team\\'
PORTS = ["--writer", "shop.gate.out", "--writer", "shop.other.out", "--reader", "shop.billing.in"]


def rules_of(project, *options):
    promises = sla(retention="1h", latency="90s", freshness="10m", td="2m", av=99.5, frequency="1d")
    path = project.draft(team={"name": OWNER}, slaProperties=promises)
    return flow("contract", "alerts", path, *options)


def test_rules_use_only_metrics_that_the_sidecar_has(project):
    result = rules_of(project, *PORTS)
    used = set(re.findall(r"flow_\w+", result.stdout))
    assert len(used) == 7 and used <= {metric.value[0] for metric in Metric}
    assert result.stderr == "note: no rule for frequency: no metric of the sidecar measures it\n"


def test_rules_need_someone_to_watch(project):
    result = rules_of(project)
    assert (result.exit_code, result.stdout) == (1, "") and "--writer" in result.stderr
    assert "is not PIPELINE" in rules_of(project, "--writer", 'a.b"}.c').stderr
    assert "no SLA commitments" in flow("contract", "alerts", project.draft()).stderr


def pod(streamlet, **series):
    """An hour and a half of one pod's metrics, a sample a minute. Healthy, unless overridden."""
    labels = f'job="flow", instance="{streamlet}"'
    port = f'{labels}, inlet="in"'
    healthy = {
        "build_info": (f'{labels}, pipeline="shop", streamlet="{streamlet}"', "1x90"),
        "ready": (labels, "1x90"),
        "partition_stalled_seconds": (f'{port}, partition="0"', "0x90"),
        "partition_lag": (f'{port}, partition="0"', "10x90"),
        "records_in_total": (port, "0+600x90"),
        "records_out_total": (f'{labels}, outlet="out"', "0+600x90"),
        "lost_offsets_total": (port, "0x90"),
    }
    return [
        {"series": f"flow_{name}{{{selector}}}", "values": series.get(name, values)}
        for name, (selector, values) in healthy.items()
    ]


@pytest.mark.heavy
def test_promtool_accepts_the_rules_and_each_fires_only_when_it_should(project):
    promtool = prometheus_program("promtool")
    project.write("rules.yaml", rules_of(project, *PORTS).stdout)
    idle = {"records_out_total": "5x90"}
    stalled = {"partition_stalled_seconds": "2000x90"}
    cases = [
        ([], {"stranger": stalled | idle, "other": idle}),
        (["Latency"], {"gate": {"partition_stalled_seconds": "100x90"}}),
        (["Latency", "Stalled"], {"gate": stalled}),
        (["Backlog"], {"gate": {"partition_lag": "1000x90"}}),
        (["Stale"], {"gate": idle, "other": idle}),
        (["Availability"], {"gate": {"ready": "1x60 0x5 1x25"}}),
        (["Availability", "Stale"], {"gate": None, "other": None}),
        (["RetentionRisk"], {"billing": stalled}),
        (["RecordsLost"], {"billing": {"lost_offsets_total": "0x80 9x10"}}),
    ]
    tests = []
    for firing, faults in cases:
        pods = {name: faults.get(name, {}) for name in ("gate", "other", "billing", "stranger")}
        labels = [f'{{alertname="FlowContract{name}", owner={OWNER!r}}}' for name in firing]
        question = {
            "expr": 'group by (alertname, owner) (ALERTS{alertstate="firing"})',
            "eval_time": "88m",
            "exp_samples": [{"labels": each, "value": 1} for each in labels],
        }
        series = [s for name, own in pods.items() if own is not None for s in pod(name, **own)]
        tests.append({"interval": "1m", "input_series": series, "promql_expr_test": [question]})
    project.write("tests.yaml", yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    for command in (
        ["check", "rules", "--lint-fatal", "rules.yaml"],
        ["test", "rules", "tests.yaml"],
    ):
        result = subprocess.run([promtool, *command], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
