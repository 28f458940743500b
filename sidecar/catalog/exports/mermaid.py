"""Lineage as a Mermaid flowchart."""

import re

from sidecar.catalog.model import Catalog, Streamlet, Topic
from sidecar.text.terminal import printable

# What Mermaid draws unless its host raises `maxEdges` and `maxTextSize`.
_MOST_EDGES = 500
_MOST_CHARACTERS = 50_000


def flowchart(catalog: Catalog) -> str:
    """Every streamlet and topic, grouped by pipeline."""
    ids: dict[Streamlet | Topic, str] = {s: f"s{n}" for n, s in enumerate(catalog.streamlets)}
    ids |= {topic: f"t{n}" for n, topic in enumerate(catalog.topics)}

    def declare(topic: Topic) -> str:
        lines = [topic.name, *(product.name for product in topic.products)]
        if not topic.cluster.is_default:
            lines.append(f"on {topic.cluster}")
        return f"{ids[topic]}([{_label(*lines)}])"

    lines = [declare(topic) for topic in catalog.topics if not topic.managed_by]
    for number, pipeline in enumerate(catalog.pipelines):
        lines.append(f"subgraph p{number}[{_label(pipeline.name)}]")
        lines += [f"  {ids[each]}[{_label(each.name)}]" for each in pipeline.streamlets]
        lines += [f"  {declare(t)}" for t in pipeline.topics if t.managed_by is pipeline]
        lines.append("end")
    for streamlet in catalog.streamlets:
        arrows = dict.fromkeys(streamlet.table_topics, "-->|table|")
        lines += [f"{ids[t]} {arrows.get(t, '-->')} {ids[streamlet]}" for t in streamlet.sources]
        lines += [f"{ids[streamlet]} --> {ids[topic]}" for topic in streamlet.targets]
    return _chart(lines)


def overview(catalog: Catalog) -> str:
    """One node for each pipeline, with the topics between them on the arrows."""
    ids = {pipeline: f"p{number}" for number, pipeline in enumerate(catalog.pipelines)}
    lines = [f"{id}[{_label(pipeline.name)}]" for pipeline, id in ids.items()]
    for (writer, reader), topics in catalog.joins().items():
        label = _label(topics[0].label) if len(topics) == 1 else f'"{len(topics)} topics"'
        lines.append(f"{ids[writer]} -->|{label}| {ids[reader]}")
    return _chart(lines)


def is_too_large(chart: str) -> bool:
    return chart.count(" -->") > _MOST_EDGES or len(chart) > _MOST_CHARACTERS


def _chart(lines: list[str]) -> str:
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)


def _label(*lines: str) -> str:
    """Quoted. Labels are read as Markdown and HTML, and even in quotes some words are commands."""
    special = r"[^A-Za-z0-9._-]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=-)-|(?<=www)\."
    text = "<br>".join(re.sub(special, _entity, printable(line)) for line in lines)
    # Entities are decoded before Markdown is read, but a block of HTML is left as it is.
    return f'"<div>{text}</div>"' if "#" in text else f'"{text}"'


def _entity(match: re.Match[str]) -> str:
    # An invisible break, so that $$ starts no formula and fa:fa-x is no icon.
    return f"#{ord(match[0])};{'<wbr>' if match[0] in '$:' else ''}"
