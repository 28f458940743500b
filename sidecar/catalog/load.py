"""Reading the files that a catalog is made from."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from sidecar.blueprint import BlueprintError, Pipeline, load_pipeline
from sidecar.blueprint.problems import Report
from sidecar.blueprint.sources import read_sources
from sidecar.catalog.derive import derive
from sidecar.catalog.errors import CatalogError
from sidecar.catalog.model import Catalog
from sidecar.contracts import Contract, ContractError, Store
from sidecar.text.names import did_you_mean

BLUEPRINT_FILE = "blueprint.conf"
_SEARCH_DEPTH = 3

# A file, and the pipeline that it is for. With None, it is for every pipeline that it fits.
Conf = tuple[str | None, Path]


def find_blueprints(folder: Path) -> list[Path]:
    """Every `blueprint.conf` in the folder or up to three below it, hidden folders aside."""
    patterns = ("[!.]*/" * depth + BLUEPRINT_FILE for depth in range(_SEARCH_DEPTH + 1))
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


def load_catalog(
    blueprints: Iterable[Path],
    descriptors: Path | None = None,
    contracts: Path | None = None,
    confs: Sequence[Conf] = (),
    clusters: Mapping[str, str] | None = None,
) -> Catalog:
    """Verify and join, or raise `CatalogError` with every problem.

    A blueprint is a file, or a folder to search. `clusters` gives brokers by cluster name.
    """
    problems: list[str] = []
    pipelines: dict[str, Pipeline] = {}
    for file, own in _share_confs(_files(blueprints), confs).items():
        try:
            pipeline = load_pipeline(file, descriptors, own, shared_descriptors=True)
        except BlueprintError as error:
            problems += error.problems
            continue
        first = pipelines.setdefault(pipeline.name, pipeline)
        if first is not pipeline:
            problems.append(
                f"{file}: {first.path} is the pipeline {pipeline.name} too; "
                "give each its own blueprint.name"
            )
    published = _published(contracts, problems) if contracts else []
    if problems:
        raise CatalogError(dict.fromkeys(problems))
    _require_known(clusters or {}, pipelines.values())
    return derive(pipelines.values(), published, clusters or {})


def _files(paths: Iterable[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        found = find_blueprints(path) if path.is_dir() else [path]
        if not found:
            raise CatalogError(f"there is no {BLUEPRINT_FILE} in or below {path}: name the files")
        for file in found:
            files.setdefault(file.resolve() if file.exists() else file, file)
    return list(files.values())


def _share_confs(blueprints: list[Path], confs: Sequence[Conf]) -> dict[Path, list[Path]]:
    shares: dict[Path, list[Path]] = {file: [] for file in blueprints}
    if not confs:
        return shares
    report = Report()
    sources = {file: read_sources(file, (), report) for file in blueprints}
    if report.problems:
        raise CatalogError(BlueprintError(report.problems).problems)
    names = {file: source.name for file, source in sources.items() if source}
    for pipeline, conf in confs:
        if pipeline is None:
            takers = _fitting(conf, blueprints)
        elif not (takers := [file for file, name in names.items() if name == pipeline]):
            hint = did_you_mean(pipeline, names.values())
            raise CatalogError(f"{conf} is for {pipeline}, and no pipeline has that name{hint}")
        for file in takers:
            shares[file].append(conf)
    return shares


def _fitting(conf: Path, blueprints: list[Path]) -> list[Path]:
    """The blueprints that have every streamlet and topic that the file overrides."""
    reports = {file: Report() for file in blueprints}
    for file, report in reports.items():
        read_sources(file, [conf], report)
    if fitting := [file for file, report in reports.items() if not report.problems]:
        return fitting
    closest = min(blueprints, key=lambda file: len(reports[file].problems))
    lead = [f"{conf} fits none of the blueprints; against {closest}:"] if blueprints[1:] else []
    raise CatalogError([*lead, *BlueprintError(reports[closest].problems).problems])


def _published(folder: Path, problems: list[str]) -> list[Contract]:
    store, published = Store(folder), []
    try:
        datasets = store.datasets()
    except ContractError as error:
        problems += error.problems
        return []
    for dataset in datasets:
        try:
            # Schemas load when first used. Using them here puts their faults with the others.
            published += [contract for contract in store.history(dataset) if contract.schema]
        except ContractError as error:
            problems += error.problems
    return published


def _require_known(clusters: Iterable[str], pipelines: Iterable[Pipeline]) -> None:
    topics = (topic for pipeline in pipelines for topic in pipeline.topics.values())
    known = sorted({topic.cluster for topic in topics if topic.cluster})
    for name in clusters:
        if name not in known:
            raise CatalogError(f"no topic is on the cluster {name}{did_you_mean(name, known)}")
