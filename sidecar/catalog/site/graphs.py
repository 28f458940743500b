"""What each figure shows. However large the catalog, each is kept small enough to read."""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Sequence

from sidecar.catalog.model import Catalog, Pipeline, Product, Streamlet, Topic
from sidecar.catalog.names import label, page
from sidecar.catalog.site.layout import Graph, Node
from sidecar.contracts import Status

# Streamlets in one figure.
MOST_IN_WHOLE = 30
_MOST_IN_PART = 20
# Boxes in one column of a neighbourhood.
_MOST_BESIDE = 8


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def overview(catalog: Catalog) -> Graph:
    graph = Graph({pipeline: _pipeline_node(pipeline) for pipeline in catalog.pipelines}, gap=60)
    for pair, topics in catalog.joins().items():
        graph.edges[pair] = ", ".join(topic.label for topic in topics)
    return graph


def whole(catalog: Catalog) -> Graph:
    graph = Graph()
    for streamlet in catalog.streamlets:
        graph.nodes[streamlet] = _node(streamlet, streamlet.pipeline, framed=True)
        _add_topics(graph, streamlet, framed=True)
    return graph


def parts(pipeline: Pipeline) -> list[list[Streamlet]]:
    """Its streamlets in the order of the flow, cut into even runs that fit one figure each."""
    ordered = _in_flow_order(pipeline)
    size = math.ceil(len(ordered) / math.ceil(len(ordered) / _MOST_IN_PART))
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def of_part(all_parts: Sequence[Sequence[Streamlet]], number: int) -> Graph:
    """Some of a pipeline's streamlets, with one box for each pipeline or part that they touch."""
    graph, own = Graph(), all_parts[number]
    part_of = {each: index for index, part in enumerate(all_parts) for each in part}
    for streamlet in own:
        graph.nodes[streamlet] = _node(streamlet, streamlet.pipeline)
        _add_topics(graph, streamlet)

    def stand_in(other: Streamlet, side: str) -> Hashable:
        # A box for each side, so that a loop between pipelines still reads in one direction.
        if (index := part_of.get(other)) is None:
            graph.nodes[other.pipeline, side] = _pipeline_node(other.pipeline, detail="pipeline")
            return other.pipeline, side
        graph.nodes[index, side] = Node(f"part {index + 1}", "", f"#part-{index + 1}", "more")
        return index, side

    for topic in [key for key in graph.nodes if isinstance(key, Topic)]:
        for writer in topic.sources:
            if writer not in own and any(r in own for r in topic.targets):
                graph.edges[stand_in(writer, "before"), topic] = ""
        for reader in topic.targets:
            if reader not in own and any(w in own for w in topic.sources):
                graph.edges[topic, stand_in(reader, "after")] = ""
    return graph


def neighbourhood(subject: Product | Streamlet | Topic) -> Graph:
    """Two steps each way. What does not fit is counted in a box that leads to the full lists."""
    everything: Sequence[Streamlet | Topic]
    everything = subject.topics if isinstance(subject, Product) else [subject]
    centre = everything[:_MOST_BESIDE]
    graph = Graph({each: _node(each, focus=True) for each in centre})
    if hidden := len(everything) - len(centre):
        graph.nodes["centre"] = Node(count(hidden, "more topic"), "", "#topics", "more")
    for side in ("upstream", "downstream"):
        column = centre
        for step in range(2):
            column = _add_column(graph, column, side, step)
    return graph


def _add_column(
    graph: Graph, column: Iterable[Streamlet | Topic], side: str, step: int
) -> list[Streamlet | Topic]:
    links: list[tuple[Streamlet | Topic, Streamlet | Topic]] = [
        (near, far)
        for near in column
        for far in (near.sources if side == "upstream" else near.targets)
    ]
    new = [far for far in dict.fromkeys(far for _, far in links) if far not in graph.nodes]
    shown = new if len(new) <= _MOST_BESIDE else new[: _MOST_BESIDE - 1]
    graph.nodes |= {each: _node(each) for each in shown}
    if hidden := len(new) - len(shown):
        graph.nodes[side, step] = Node(f"{hidden:,} more", "", f"#{side}", "more")
    for near, far in links:
        end = far if far in graph.nodes else (side, step)
        source, target = (end, near) if side == "upstream" else (near, end)
        graph.edges[source, target] = _tooltip(source, target)
    return [each for each in dict.fromkeys(far for _, far in links) if each in graph.nodes]


def _add_topics(graph: Graph, streamlet: Streamlet, framed: bool = False) -> None:
    for topic in (*streamlet.sources, *streamlet.targets):
        graph.nodes.setdefault(topic, _node(topic, framed=framed))
    graph.edges |= {(topic, streamlet): _tooltip(topic, streamlet) for topic in streamlet.sources}
    graph.edges |= {(streamlet, topic): "" for topic in streamlet.targets}


def _tooltip(source: Hashable, target: Hashable) -> str:
    """figure.html draws an arrow with this one dashed."""
    is_table = isinstance(target, Streamlet) and source in target.table_topics
    return "read as a table" if is_table else ""


def _in_flow_order(pipeline: Pipeline) -> list[Streamlet]:
    """Writers before their readers, and one entry at a time, which keeps separate flows apart."""
    writers = {
        each: {w for t in each.sources for w in t.sources if w.pipeline is pipeline} - {each}
        for each in pipeline.streamlets
    }
    ordered: dict[Streamlet, None] = {}
    # After the entries come the rest, because a streamlet in a loop would wait for ever.
    for start in sorted(pipeline.streamlets, key=lambda each: bool(writers[each])):
        ready = deque([start])
        while ready:
            if (streamlet := ready.popleft()) in ordered:
                continue
            ordered[streamlet] = None
            for reader in (each for topic in streamlet.targets for each in topic.targets):
                if reader in writers:
                    writers[reader].discard(streamlet)
                    ready += [] if writers[reader] else [reader]
    return list(ordered)


def _pipeline_node(pipeline: Pipeline, detail: str = "") -> Node:
    detail = detail or count(len(pipeline.streamlets), "streamlet")
    return Node(pipeline.name, detail, page(pipeline), "pipeline", f"pipeline {pipeline}")


def _node(
    part: Streamlet | Topic,
    within: Pipeline | None = None,
    *,
    focus: bool = False,
    framed: bool = False,
) -> Node:
    styles = ["focus"] if focus else []
    if isinstance(part, Streamlet):
        home: Pipeline | None = part.pipeline
        details = [] if within else [f"in {home}"]
        detail = ", ".join([*(["quality gate"] if part.is_gate else []), *details])
        styles.append("streamlet")
        tooltip = f"streamlet {part}"
    else:
        home, detail = part.managed_by, " ≠ ".join(product.name for product in part.products)
        ended = (p.contract and p.contract.status is not Status.ACTIVE for p in part.products)
        styles += ["topic", *(["troubled"] if part.disagreement or any(ended) else [])]
        styles += [] if part.writers else ["outside"]
        tooltip = part.disagreement or f"topic {part}, carrying {detail}"
    frame = (home.name, page(home)) if framed and home else None
    return Node(label(part), detail, page(part), " ".join(styles), tooltip, frame)
