"""Writes a run's figures into docs/performance.md: `python -m tests.bench.report [FILE]`."""

import argparse
import json
import re
import statistics
import sys
from pathlib import Path

from tests.bench.chart import chart
from tests.bench.contenders import CONTENDERS, RELEASE, SIDECAR
from tests.bench.latency import RATES
from tests.bench.memory import CASES
from tests.bench.targets import Figures, targets
from tests.bench.workloads import HEADLINE, VARIATIONS
from tests.support.proxy import Api

REPOSITORY = Path(__file__).resolve().parents[2]
RESULTS = REPOSITORY / "build" / "bench.json"
PAGE = REPOSITORY / "docs" / "performance.md"

_MARKS = re.compile(r"(<!-- bench: (.+?) -->)(.*?)(<!-- end -->)", re.DOTALL)
# Each row of these stands alone. The other tables set contenders side by side, which is fair
# only within one run.
_BY_ROW = ("targets", "release", "restarts", "many ports", "memory")


def _number(value):
    """Three significant digits, which is more than any of these figures deserves."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:#.3g}"


def _spread(values, unit=1):
    """The median, and the range if there was more than one round."""
    if not values:
        return ""
    low, median, high = (_number(f(values) / unit) for f in (min, statistics.median, max))
    return f"{median} ({low}-{high})" if len(values) > 1 else median


def _table(heading, rows):
    """Without the rows and columns that hold no figure."""
    rows = [row for row in rows if any(row[1:])]
    if not rows:
        return ""
    kept = [at for at in range(len(heading)) if any(row[at] for row in rows)]
    lines = ["| " + " | ".join(row[at] for at in kept) + " |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(kept) + "|", *lines[1:]])


def _targets(figures, plan):
    return _table(
        ["Measure", "Target", "Result", ""],
        [
            [
                target.measure,
                f"{target.comparison} {target.limit:g}{target.unit}",
                f"{_number(target.value)}{target.unit}",
                "met" if target.is_met else "**missed**",
            ]
            for target in targets(figures, plan["backlog_bytes"])
        ],
    )


def _headline(figures, workload):
    def row(contender):
        def cell(figure, unit=1):
            return _spread(figures.all(workload.name, contender.name, figure), unit)

        ratio = figures.ratio((workload.name, contender.name), (workload.name, "confluent"), "rate")
        sidecar_cpu = figures.median(workload.name, contender.name, "sidecar_cpu_us")
        return [
            contender.title,
            cell("rate", 1000),
            f"{ratio:.2f}×" if ratio else "",
            cell("cpu_us"),
            _number(sidecar_cpu) if sidecar_cpu else "",
            cell("peak_mib"),
        ]

    ranked = sorted(CONTENDERS, key=lambda c: -(figures.median(workload.name, c.name, "rate") or 0))
    heading = [workload.title, "1,000 records/s", "Against confluent-kafka", "CPU µs a record"]
    return _table([*heading, "Of that, the sidecar", "Peak MiB"], list(map(row, ranked)))


def _variations(figures, title, figure, unit=1):
    return _table(
        [title, *(contender.title for contender in CONTENDERS)],
        [
            [w.title, *(_spread(figures.all(w.name, c.name, figure), unit) for c in CONTENDERS)]
            for w in VARIATIONS
        ],
    )


def _latency(figures):
    columns = {
        title: f"{figure}_at_{rate}"
        for rate in sorted(RATES)
        for figure, title in (
            ("p50_ms", f"p50 ms at {rate:,}/s"),
            ("p99_ms", f"p99 ms at {rate:,}/s"),
            ("cpu_us", f"CPU µs a record at {rate:,}/s"),
        )
    }
    return _table(
        ["Latency", *columns],
        [
            [c.title, *(_spread(figures.all("latency", c.name, f)) for f in columns.values())]
            for c in CONTENDERS
        ],
    )


def _special_cases(figures):
    cases = {
        "8 partitions, all healthy": ("healthy", "sidecar"),
        "8 partitions, 1 stalled": ("stalled", "sidecar"),
        "The whole backlog, first record to last": ("backlog", "sidecar"),
        "The stock SDK and the sidecar": ("stock", "stock"),
        "The stock SDK and a bare gRPC client": ("stock", "bare"),
    }
    return _table(
        ["Pass-through", "1,000 records/s", "CPU µs a record"],
        [
            [
                title,
                _spread(figures.all(*case, "rate"), 1000),
                _spread(figures.all(*case, "cpu_us")),
            ]
            for title, case in cases.items()
        ],
    )


def _release(figures):
    def row(workload):
        sides = [(workload.name, each.name) for each in (SIDECAR, RELEASE)]
        if not (ratio := figures.ratio(*sides, "rate")):
            return [workload.title]
        return [
            workload.title,
            *(_spread(figures.all(*side, "rate"), 1000) for side in sides),
            f"{ratio:.2f}×",
            f"{figures.ratio(*sides, 'sidecar_cpu_us'):.2f}×",
        ]

    heading = ["1,000 records/s", SIDECAR.title, RELEASE.title, "Against the release"]
    heading.append("The sidecar's CPU a record, against the release's")
    return _table(heading, list(map(row, HEADLINE + VARIATIONS)))


def _restarts(figures):
    columns = {
        "Longest wait, no restart (s)": "calm_seconds",
        "Partitions that stay (s)": "stayed_seconds",
        "Partitions that move (s)": "moved_seconds",
        "Moves": "moves",
        "Cores busy, no restart": "calm_cores",
    }
    return _table(
        ["Restarts", *columns],
        [
            [c.title, *(_spread(figures.all("restarts", c.name, f)) for f in columns.values())]
            for c in (SIDECAR, RELEASE)
        ],
    )


def _many_ports(figures):
    columns = {
        "Connections": "connections",
        "Fetch/s": Api.FETCH.name,
        "Heartbeat/s": Api.HEARTBEAT.name,
        "Other requests/s": "other_requests",
    }
    others = [name for name in (*Api.__members__, "UNNAMED") if name not in columns.values()]

    def row(contender):
        cells = [_spread(figures.all("many-ports", contender.name, f)) for f in columns.values()]
        rates = {name: figures.median("many-ports", contender.name, name) for name in others}
        which = [f"{n.title().replace('_', '')} {_number(r)}" for n, r in rates.items() if r]
        return [contender.title, *cells, (", ".join(which) or "none") if any(cells) else ""]

    return _table(["Many ports", *columns, "Those are"], [row(SIDECAR), row(RELEASE)])


def _memory(figures, plan):
    titles = {case.name: case.title for case in CASES}
    titles["zstd-backlog"] = f"A zstd backlog of {plan['backlog_bytes'] / 1e9:g} GB"

    def row(name):
        peak, early, late, deferred = (
            figures.worst(name, SIDECAR.name, figure)
            for figure in ("sidecar_peak_mib", "early_peak_mib", "late_peak_mib", "deferred")
        )
        if peak is None:
            return [titles[name]]
        growth = f"{_number(early)}, then {_number(late)}" if early else ""
        return [titles[name], _number(peak), growth, "" if deferred is None else f"{deferred:.0f}"]

    heading = ["Memory", "Peak MiB", "After a tenth of the refusal, and all", "Batches deferred"]
    return _table(heading, list(map(row, titles)))


def _peer_wins(figures):
    """Every figure on which some peer beats the sidecar with the ordinary API."""

    def winners(workload, figure, is_more_better):
        for peer in (each for each in CONTENDERS if not each.is_ours):
            ratio = figures.ratio((workload, peer.name), (workload, "sidecar"), figure)
            if ratio and (ratio > 1) == is_more_better:
                yield f"{peer.title} ({ratio:.2f}×)"

    rows = [
        [
            workload.title,
            ", ".join(winners(workload.name, "rate", True)),
            ", ".join(winners(workload.name, "cpu_us", False)),
        ]
        for workload in HEADLINE + VARIATIONS
    ]
    rows += [
        [
            f"Median latency at {rate:,} records/s",
            ", ".join(winners("latency", f"p50_ms_at_{rate}", False)),
            ", ".join(winners("latency", f"cpu_us_at_{rate}", False)),
        ]
        for rate in sorted(RATES)
    ]
    return _table(["Where a peer wins", "Faster than the sidecar + SDK", "Less CPU"], rows)


def _machine(results):
    machine = results["machine"]
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    return (
        f"{machine['cores']} cores of {machine['processor']} and {machine['memory_gib']} GiB, on "
        f"Linux, shared by the broker, the contender and the harness. Kafka's data was "
        f"{machine['kafka_data']}, and the sidecar's kernel was the {machine['kernel']} one. "
        f"The run took {results['seconds'] / 60:.0f} min.\n\nVersions: {versions}."
    )


def sections(results):
    """Markdown for each marked place in the page. It is empty for what was not measured."""
    figures = Figures(results["trials"])
    variations = [
        _variations(figures, "1,000 records/s", "rate", 1000),
        _variations(figures, "CPU µs a record", "cpu_us"),
        _variations(figures, "Peak MiB", "peak_mib"),
    ]
    return {
        "machine": _machine(results),
        "headline": "\n\n".join(filter(None, (_headline(figures, w) for w in HEADLINE))),
        "variations": "\n\n".join(filter(None, variations)),
        "latency": _latency(figures),
        "special cases": _special_cases(figures),
        "release": _release(figures),
        "restarts": _restarts(figures),
        "many ports": _many_ports(figures),
        "memory": _memory(figures, results["plan"]),
        "peer wins": _peer_wins(figures),
        "targets": _targets(figures, results["plan"]),
    }


def publish(results, page):
    """Replaces what lies between each pair of marks, and writes the chart beside the page."""
    picture = page.with_suffix(".svg")
    image = f"![Records a second, by workload and contender]({picture.name})"
    content = sections(results) | {"chart": image}

    def fill(marked):
        return f"{marked[1]}\n\n{content[marked[2]] or 'Not measured.'}\n\n{marked[4]}"

    page.write_text(_MARKS.sub(fill, page.read_text("utf-8")), "utf-8")
    picture.write_text(chart(Figures(results["trials"])), "utf-8")


def publish_rows(results, page):
    """For a partial run: replaces or adds its rows, and leaves the rest of the page alone."""
    content = sections(results)

    def fill(marked):
        if marked[2] not in _BY_ROW or not content[marked[2]]:
            return marked[0]
        new = content[marked[2]].splitlines()
        old = [line for line in marked[3].splitlines() if line.startswith("|")]
        rows = {line.split("|")[1]: line for line in old[2:] + new[2:]}
        return "\n".join([marked[1], "", *new[:2], *rows.values(), "", marked[4]])

    page.write_text(_MARKS.sub(fill, page.read_text("utf-8")), "utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.report", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=RESULTS)
    parser.add_argument("--rows", action="store_true", help="only the rows of a partial run")
    arguments = parser.parse_args()
    file = arguments.file
    if not file.exists():
        sys.exit(f"There is no {file}. `make bench` writes it.")
    results = json.loads(file.read_text())
    for failure in results["failures"]:
        print(
            "Left out, as it failed: {workload}, {contender}".format_map(failure), file=sys.stderr
        )
    if arguments.rows:
        publish_rows(results, PAGE)
        print(f"Wrote this run's rows into {PAGE}.")
    else:
        publish(results, PAGE)
        print(f"Wrote {PAGE} and its chart.")


if __name__ == "__main__":
    main()
