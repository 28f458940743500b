from importlib import import_module
from importlib.util import find_spec

import pytest

from sidecar.records import _twin
from tests.support.batches import using
from tests.support.kafka import skip_or_fail


@pytest.fixture(scope="module")
def kernel():
    if find_spec("sidecar.records._kernel") is None:
        skip_or_fail("the kernel is not built: run `python setup.py build_ext --inplace`")
    return import_module("sidecar.records._kernel")


@pytest.fixture(scope="module", params=["kernel", "twin"])
def loops(request):
    chosen = _twin if request.param == "twin" else request.getfixturevalue("kernel")
    with using(chosen):
        yield chosen
