from pathlib import Path

from sidecar.observability.metric_table import Metric

PAGE = Path(__file__).parents[3] / "docs" / "metrics.md"


def test_the_manual_lists_exactly_the_metrics_in_the_code():
    rows = [
        f"| `{name}` | {kind} | {', '.join(labels)} | {text} |"
        for name, kind, labels, text in (metric.value for metric in Metric)
    ]
    kinds = ("| gauge |", "| counter |", "| histogram |")
    written = [line for line in PAGE.read_text().splitlines() if any(k in line for k in kinds)]
    assert written == rows, "the rows should be:\n" + "\n".join(rows)
