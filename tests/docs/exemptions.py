"""The examples that tests do not run, and why. Any other is run."""

import re

REASONS = {
    r"--provider (cuda|tensorrt)|['\"]cuda['\"]|--ncu|trt partitions": "needs an NVIDIA GPU",
    r"^nsys ": "needs an NVIDIA GPU and Nsight Systems",
    r"--python ": "needs another installation of ORT",
    r"hf://|tcp://": "needs another host: the Hub, or a Dask scheduler",
    r"^(python3 -m venv|(uv )?pip install|uv tool install) ": "would change this environment",
    r"^(pytest|ruff|mypy|lint-imports|\.ci/run)\b": "is one of the checks that CI runs",
}


def exemption(text):
    """Why a command or a block of Python cannot run here, or None."""
    return next((why for pattern, why in REASONS.items() if re.search(pattern, text)), None)
