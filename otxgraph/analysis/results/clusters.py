# TRANSITIONAL: only the notebook still names this.
from typing import Any

Clusters = Any
