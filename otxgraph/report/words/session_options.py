"""Session options as the Python that sets them."""

import json
from collections.abc import Sequence


def disabling(optimizers: Sequence[str]) -> str:
    """The line that switches optimizers off. ORT splits the setting on semicolons."""
    key, names = "optimization.disable_specified_optimizers", json.dumps(";".join(optimizers))
    return f'options.add_session_config_entry("{key}", {names})'
