"""Writes a run's figures into docs/performance.md: `python -m tests.bench.report [FILE]`."""

import argparse
import json
import re
import statistics
import sys
from functools import partial
from pathlib import Path

from tests.bench.chart import chart
from tests.bench.contenders import (
    CONFLUENT,
    CONTENDERS,
    IN_TRANSACTIONS,
    JAVA,
    PARALLEL,
    RELEASE,
    SIDECAR,
    WITH_STATE,
)
from tests.bench.echo import ECHOES
from tests.bench.memory import CASES
from tests.bench.targets import Figures, against_the_loop, targets
from tests.bench.workloads import (
    BACKLOGS,
    COMPARED_WIDELY,
    COUNTS,
    EXACTLY_ONCE,
    EXACTLY_ONCE_FAR,
    FEW_PARTITIONS,
    LINGERS,
    LOADS,
    MANY_KEYS,
    MANY_PARTITIONS,
    VARIATIONS,
)
from tests.support.proxy import Api

REPOSITORY = Path(__file__).resolve().parents[2]
RESULTS = REPOSITORY / "build" / "bench.json"
PAGE = REPOSITORY / "docs" / "performance.md"

_MARKS = re.compile(r"(<!-- bench: (.+?) -->)(.*?)(<!-- end -->)", re.DOTALL)
# These have a row for each contender, and contenders can be compared only within one run.
_WHOLE_RUN_ONLY = ("machine", "contenders")
_MAIN = (SIDECAR, CONFLUENT, JAVA)
_LINGER_COLUMNS = {"% of a core": "cpu_percent", "Median ms": "p50_ms", "99th percentile": "p99_ms"}
_ECHO_COLUMNS = {"Round trip ms": "p50_ms", "CPU ms": "cpu_ms", "% of a core": "cpu_percent"}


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


def _targets(figures):
    return _table(
        ["Measure", "Target", "Result", ""],
        [
            [
                target.measure,
                f"{target.comparison} {target.limit:,g}{target.unit}",
                f"{_number(target.value)}{target.unit}",
                "met" if target.is_met else "**missed**",
            ]
            for target in targets(figures)
        ],
    )


def _contenders(figures, workload):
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


def _side_by_side(figures, title, workloads, figure, unit=1):
    def row(workload):
        cells = [_spread(figures.all(workload.name, c.name, figure), unit) for c in _MAIN]
        ratio = goal = ""
        if target := against_the_loop(figures, workload, figure):
            ratio = f"{target.value:.2f}×"
            if target.limit:
                verdict = "met" if target.is_met else "**missed**"
                goal = f"{target.comparison} {target.limit:g}×, {verdict}"
        return [workload.title, *cells, ratio, goal]

    heading = [title, *(each.title for each in _MAIN), "Ours ÷ confluent-kafka", "Target"]
    return _table(heading, list(map(row, workloads)))


def _by_workload(figures, title, workloads, contender, columns):
    return _table(
        [title, *columns],
        [
            [each.title, *(_spread(figures.all(each.name, contender, f)) for f in columns.values())]
            for each in workloads
        ],
    )


def _special_cases(figures):
    cases = {
        "8 partitions, all healthy": ("healthy", "sidecar"),
        "8 partitions, 1 stalled": ("stalled", "sidecar"),
        **{each.title: (each.name, "sidecar") for each in (FEW_PARTITIONS, MANY_PARTITIONS)},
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


def _calls(figures):
    titles = {
        "records": "Sidecar + SDK, `async def`",
        "threads": "Sidecar + SDK, `def`",
        PARALLEL.name: PARALLEL.title,
    }
    columns = {"Seconds from the first call": "seconds", "From launch": "from_launch"}
    return _table(
        ["6,000 slow calls", *columns, "Calls, at most"],
        [
            [
                title,
                *(_spread(figures.all("calls", name, figure)) for figure in columns.values()),
                f"{most:,}" if (most := figures.worst("calls", name, "calls")) else "",
            ]
            for name, title in titles.items()
        ],
    )


def _by_record(figures):
    cases = {
        "Pass-through, `process`": ("by-record", "sidecar"),
        "Pass-through, `process_record`": ("by-record", "records"),
        "200 µs of CPU a record, one process": ("processes", "records"),
        "200 µs of CPU a record, `processes = 2`": ("processes", "two"),
    }
    rows = [[title, _spread(figures.all(*case, "rate"), 1000)] for title, case in cases.items()]
    return _table(["A plain `def`", "1,000 records/s"], rows)


def _exactly_once(figures):
    def row(contender):
        near, far = (partial(figures.all, x.name, contender.name) for x in workloads)
        rates = _spread(near("rate"), 1000), _spread(far("rate"), 1000)
        title = "Sidecar + SDK, at least once" if contender is SIDECAR else contender.title
        return [title, rates[0], _spread(near("cpu_us")), rates[1]]

    workloads = EXACTLY_ONCE, EXACTLY_ONCE_FAR
    heading = ["Pass-through", "1,000 records/s", "CPU µs a record", "1,000/s, 20 ms away"]
    return _table(heading, list(map(row, [SIDECAR, *IN_TRANSACTIONS])))


def _counts(figures):
    def row(workload, contender):
        rounds = partial(figures.all, workload.name, contender.name)
        ratio = figures.ratio((workload.name, "sidecar"), (workload.name, contender.name), "rate")
        return [
            f"{max(rounds('keys'), default=0):,} keys: {contender.title}",
            _spread(rounds("rate"), 1000),
            f"{ratio:.2f}×" if ratio and not contender.is_ours else "",
            _spread(rounds("cpu_us")),
            _spread(rounds("peak_mib")),
        ]

    heading = ["A count", "1,000 records/s", "Ours ÷ theirs", "CPU µs a record", "Peak MiB"]
    return _table(heading, [row(workload, each) for workload in COUNTS for each in WITH_STATE])


def _many_keys(figures):
    rounds = partial(figures.all, MANY_KEYS.name, SIDECAR.name)
    spreads = {
        "Counting each key once, records/s": "build_rate",
        "Peak MiB while counting them": "build_peak_mib",
        "A restore to an empty disk, seconds from launch": "restore_seconds",
        "That restore, keys/s": "restore_rate",
        "Peak MiB while restoring": "restore_peak_mib",
        "The restored store on disk, MiB": "store_mib",
        "Counting random keys of that store, records/s": "random_rate",
        "Peak MiB by the end of those": "random_peak_mib",
        "A restart on the disk of a killed sidecar, seconds from launch": "tail_seconds",
    }
    exact = {"Changelog records added since the kill": "tail_records"}
    exact["Changelog records that the restart read"] = "tail_read"
    rows = [[title, _spread(rounds(figure))] for title, figure in spreads.items()]
    rows += [[title, f"{max(rounds(x)):,.0f}"] for title, x in exact.items() if rounds(x)]
    return _table([f"{max(rounds('keys'), default=0):,} keys", SIDECAR.title], rows)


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


def _memory(figures):
    titles = {case.name: case.title for case in CASES}
    titles["zstd"] = "A zstd backlog"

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
    side_by_side = partial(_side_by_side, figures)
    contenders = (_contenders(figures, workload) for workload in COMPARED_WIDELY)
    return {
        "machine": _machine(results),
        "backlogs": side_by_side("1,000 records/s", BACKLOGS, "rate", 1000),
        "load cpu": side_by_side("% of a core", LOADS, "cpu_percent"),
        "load median": side_by_side("Median latency, ms", LOADS, "p50_ms"),
        "load tail": side_by_side("99th percentile, ms", LOADS, "p99_ms"),
        "linger": _by_workload(figures, "`FLOW_LINGER`", LINGERS, SIDECAR.name, _LINGER_COLUMNS),
        "echo": _by_workload(figures, "A bare grpc.aio echo", ECHOES, "echo", _ECHO_COLUMNS),
        "contenders": "\n\n".join(filter(None, contenders)),
        "variations": side_by_side("1,000 records/s", VARIATIONS, "rate", 1000),
        "backlog cpu": side_by_side("CPU µs a record", BACKLOGS + VARIATIONS, "cpu_us"),
        "backlog memory": side_by_side("Peak MiB", BACKLOGS + VARIATIONS, "peak_mib"),
        "special cases": _special_cases(figures),
        "calls": _calls(figures),
        "by record": _by_record(figures),
        "exactly once": _exactly_once(figures),
        "counts": _counts(figures),
        "many keys": _many_keys(figures),
        "restarts": _restarts(figures),
        "many ports": _many_ports(figures),
        "memory": _memory(figures),
        "targets": _targets(figures),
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
        if marked[2] in _WHOLE_RUN_ONLY or not content.get(marked[2]):
            return marked[0]
        new = content[marked[2]].splitlines()
        old = [line for line in marked[3].splitlines() if line.startswith("|")]
        # Under another heading, the old rows would not line up.
        kept = old[2:] if old[:1] == new[:1] else []
        rows = {line.split("|")[1]: line for line in kept + new[2:]}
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
