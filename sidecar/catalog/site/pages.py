"""The site's files, by name. The same catalog always gives the same text."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources

import jinja2

from sidecar.catalog import names
from sidecar.catalog.impact import trace
from sidecar.catalog.model import Catalog, Product
from sidecar.catalog.site import graphs, texts
from sidecar.catalog.site.layout import draw, wrapped
from sidecar.catalog.successors import Succession, succession
from sidecar.contracts import Contract, changes
from sidecar.contracts.naming import Reference
from sidecar.contracts.schemas.fields import MAX_FIELDS
from sidecar.text.terminal import printable
from sidecar.text.units import format_duration

_ASSETS = ("catalog.css", "catalog.js")


@dataclass(frozen=True)
class _Release:
    contract: Contract
    previous: Contract | None
    changes: list[str]


def render_site(catalog: Catalog) -> dict[str, str]:
    environment = _environment(catalog)
    folder = resources.files(__package__) / "templates"
    files = {name: (folder / name).read_text(encoding="utf-8") for name in _ASSETS}
    files["index.html"] = environment.get_template("index.html").render()
    if environment.globals["has_whole"]:
        files["lineage.html"] = environment.get_template("lineage.html").render()
    parts: list[names.Part] = [
        *catalog.products,
        *catalog.pipelines,
        *catalog.streamlets,
        *catalog.topics,
    ]
    for part in parts:
        kind = names.kind(part)
        files[names.page(part)] = environment.get_template(f"{kind}.html").render({kind: part})
    schema = environment.get_template("schema.html")
    files |= {
        names.schema_page(p): schema.render(product=p) for p in catalog.products if p.versions
    }
    return files


def _environment(catalog: Catalog) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    families = _Families(catalog)
    environment.filters |= {
        "page": functools.cache(names.page),
        "schema_page": names.schema_page,
        "label": names.label,
        "slug": names.slug,
        "counted": graphs.count,
        "wrapped": wrapped,
        "duration": lambda seconds: "for ever" if math.isinf(seconds) else format_duration(seconds),
    }
    environment.globals |= {
        "catalog": catalog,
        "joins": catalog.joins(),
        "has_whole": len(catalog.streamlets) <= graphs.MOST_IN_WHOLE,
        "most_fields": MAX_FIELDS,
        "graphs": graphs,
        "texts": texts,
        "draw": draw,
        "trace": trace,
        "families": families,
    }
    return environment


def _visible(value: object) -> object:
    """Escaping leaves controls and bidi marks, which could hide or reorder what a page says."""
    if hasattr(value, "__html__"):
        return value
    return "\n".join(printable(line) for line in str(value).expandtabs(2).splitlines())


class _Families:
    """The majors of each dataset, which are separate products with one history."""

    def __init__(self, catalog: Catalog) -> None:
        self._majors: dict[str, list[Product]] = {}
        published = [product for product in catalog.products if product.versions]
        for product in sorted(published, key=lambda product: product.versions[0].version):
            self._majors.setdefault(product.versions[0].dataset, []).append(product)

    def others(self, product: Product) -> list[Product]:
        return [major for major in self._of(product) if major is not product]

    def succession(self, contract: Contract) -> Succession:
        return succession(contract, self._history)

    def product_of(self, contract: Contract) -> Product:
        return next(p for p in self._majors[contract.dataset] if p.name == contract.schema_name)

    def releases(self, product: Product) -> Iterator[_Release]:
        """Newest first. The first of a major is compared with the last of the major before."""
        history = [contract for major in self._of(product) for contract in major.versions]
        for previous, contract in reversed(list(itertools.pairwise([None, *history]))):
            if contract and contract.schema_name == product.name:
                yield _Release(contract, previous, changes(previous, contract) if previous else [])

    def _history(self, name: str) -> list[Contract]:
        wanted = Reference.parse(name)
        majors = self._majors.get(wanted.dataset, [])
        return [each for major in majors for each in major.versions if wanted.covers(each.version)]

    def _of(self, product: Product) -> list[Product]:
        return self._majors[product.versions[0].dataset]
