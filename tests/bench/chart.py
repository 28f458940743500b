"""Every contender's rate, as an SVG bar chart."""

from html import escape

from tests.bench.contenders import CONTENDERS
from tests.bench.workloads import COMPARED_WIDELY

_WIDTH, _BARS_AT, _BARS_WIDTH, _ROW = 760, 200, 470, 20
_OURS, _PEERS = "#1f6feb", "#9aa4b1"


def chart(figures):
    parts, y = [], 4
    for workload in COMPARED_WIDELY:
        rates = {each: figures.all(workload.name, each.name, "rate") for each in CONTENDERS}
        medians = {c: figures.median(workload.name, c.name, "rate") for c in rates if rates[c]}
        if not medians:
            continue
        scale = _BARS_WIDTH / max(rate for each in rates.values() for rate in each)
        y += _ROW + 4
        title = f"{workload.title}: records/s (median, and the range of the rounds)"
        parts.append(f'<text x="12" y="{y}" font-weight="600">{escape(title)}</text>')
        for contender in sorted(medians, key=medians.get, reverse=True):
            y += _ROW
            parts += _bar(contender, medians[contender], rates[contender], scale, y)
        y += 8
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 8}" '
            f'width="{_WIDTH}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
            "<title>Records a second, by workload and contender</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _bar(contender, median, rates, scale, y):
    low, high = (round(_BARS_AT + rate * scale) for rate in (min(rates), max(rates)))
    colour = _OURS if contender.is_ours else _PEERS
    return [
        f'<text x="{_BARS_AT - 8}" y="{y}" text-anchor="end">{escape(contender.title)}</text>',
        f'<rect x="{_BARS_AT}" y="{y - 12}" width="{median * scale:.0f}" height="15" '
        f'fill="{colour}"/>',
        f'<path d="M{low} {y - 4.5}H{high}" stroke="#1f2328"/>',
        f'<text x="{high + 6}" y="{y}">{round(median, -3):,.0f}</text>',
    ]
