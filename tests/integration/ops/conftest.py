from tests.integration.local.conftest import _alone, flow  # noqa: F401
