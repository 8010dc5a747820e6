"""Metadata as PyTorch's exporters write it, for models that are made without torch."""

PACKAGES = "/home/alice/venv/lib/python3.11/site-packages"
LINEAR = f"{PACKAGES}/torch/nn/modules/linear.py", 134, "return F.linear(input, self.weight)"


def traceback_of(*frames):
    lines = (f'  File "{path}", line {line}, in forward\n    {code}' for path, line, code in frames)
    return "\n".join(lines).lstrip()


def add_metadata(node, modules, *frames):
    """`modules` maps each path to its class, and a frame is (path, line, code)."""
    entries = {
        "name_scopes": repr([*modules, node.name]),
        "class_hierarchy": repr([*modules.values(), "aten.op.default"]),
        "stack_trace": traceback_of(*frames),
    }
    for key, value in entries.items():
        node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
    return node
