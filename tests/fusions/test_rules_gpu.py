"""The rules of fusions that only CUDA has, against the real provider: `pytest -m gpu`."""

from dataclasses import replace

import pytest

import otxgraph
from otxgraph.runtime.worker.cuda import device_count
from tests.fusions.variants import VARIANTS
from tests.support import save

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not device_count(), reason="no NVIDIA GPU")]

ON_CUDA = [
    variant
    for variant in VARIANTS
    if variant.optimizer.startswith(("BiasSoftmax", "SwiGlu", "BiasDropout", "GroupQuery"))
]


@pytest.mark.parametrize("variant", ON_CUDA, ids=lambda v: f"{v.optimizer}-{v.name}")
def test_each_fires_on_cuda_or_its_blocker_is_shown(variant, tmp_path):
    # CUDA has GroupQueryAttention in 16 bits alone.
    half = {"dtype": "float16"} if variant.optimizer.startswith("GroupQuery") else {}
    path = save(tmp_path, replace(variant, options=variant.options | half).model())
    missed = otxgraph.advise(path, provider="cuda", timing=False).missed
    found = missed[missed.optimizer == variant.optimizer]
    assert set(found.code) == {variant.blocker} - {"provider", None}
    # No edit takes a node out of the way of these, so ORT cannot confirm that blocker.
    assert (found.status[found.code != "pattern"] == "confirmed").all()
