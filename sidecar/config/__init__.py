"""The environment and `streamlet.conf`, read into frozen settings.

`options` and `properties` list what can be set. `environment` and `conf_file` sort what was
written into `layers`, and `load` merges those for each port, parses them and checks the whole.
"""

from sidecar.config.load import load_connection, load_settings
from sidecar.config.manual import describe, help_text
from sidecar.config.overrides import sidecar_variables
from sidecar.config.problems import ConfigError
from sidecar.config.properties import is_secret
from sidecar.config.settings import Settings

__all__ = [
    "ConfigError",
    "Settings",
    "describe",
    "help_text",
    "is_secret",
    "load_connection",
    "load_settings",
    "sidecar_variables",
]
