"""Input for the tests of the page and its exports."""

from html.parser import HTMLParser

from msgspec.structs import replace

from otxgraph.report.page.view import View
from tests.support import DATA, ROOT, parse

CUDA = DATA / "encoder-cuda.capture.json.gz"
EXPORTED = ROOT / "examples" / "tiny_transformer.onnx"
NAMES = [
    '</script><img src=x onerror=alert(1)><!-- "&lt;" \\N \\',
    "onnx::MatMul_1 [red]\x1b[2J\x07 名前",
    "=1+1",
    "@team #1 a|b `c` **d** $e$\nsecond line\u202e",
]


def odd_model():
    """A MatMul and Add that fuse, two nodes that stay, and one without a name."""
    model = parse(
        """g (float[2,2] x) => (float[2,2] y) {
            a = MatMul(x, w)  b = Add(a, v)  c = Softmax(b)  d = Erf(c)  y = Neg(d)
        }""",
        w=(2, 2),
        v=(2,),
    )
    for node, name in zip(model.graph.node, [*NAMES, ""], strict=True):
        node.name = name
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = NAMES[0] + " tensor"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAMES[1]
    return model


def view_of(explanation):
    return View(explanation._result, explanation._history)


def altered(view, **keys):
    """The same graphs with other figures."""
    return View(replace(view.result, **keys), view.history)


class Page(HTMLParser):
    """A page's tags, and the text that it shows without its script."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        if not self.cdata_elem:
            self.text += data
