"""Damage to a file of session options or of inputs, as in ``test_damage``."""

import pytest

from otxgraph.model.prepare import prepare
from otxgraph.runtime.deployed import deployed
from otxgraph.runtime.inputs.feed import InputOptions, make_feed
from otxgraph.runtime.specs import RunOptions
from tests.fuzzing import test_damage
from tests.fuzzing.formats import Format, write_json
from tests.runtime.test_given import ARRAYS, encoded
from tests.support import save

OPTIONS = {
    "model": "advised.onnx",
    "graph_optimization_level": "ORT_ENABLE_BASIC",
    "disabled_optimizers": ["ConstantFolding"],
    "config_entries": {"session.disable_quant_qdq": "1"},
    "free_dimension_overrides": {"n": 2},
    "providers": [["CUDAExecutionProvider", {"use_tf32": 0}], "CPUExecutionProvider"],
    "intra_op_num_threads": 1,
    "execution_mode": "ORT_PARALLEL",
    "enable_mem_reuse": False,
}
INPUTS = [{"x": encoded(ARRAYS["x"]), "i": [1, 0], "s": [[1], [2, 3]], "d": {"7": 0.5}}]
MODEL = """g (float[n,3] x, int64[n] i, seq(float[m]) s, map(int64, float) d) => (float[n,3] y) {
    y = Gather(x, i) v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [7]>(d) }"""


def fed(path):
    (work := path.with_name("work")).mkdir(exist_ok=True)
    return make_feed(prepare(save(path.parent, MODEL), work), InputOptions(given=path))


FORMATS = [
    Format(
        "options.json", OPTIONS, write_json, lambda p: deployed(RunOptions(), session_options=p)
    ),
    Format("inputs.json", INPUTS, write_json, fed),
]


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.name)
def test_damage_gives_a_result_or_names_the_file(tmp_path, form):
    test_damage.test_damage_gives_a_result_or_names_the_file(tmp_path, form)
