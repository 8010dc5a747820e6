"""Small valid models, and seeded ways to damage them."""

import numpy as np

from tests.support import parse

_FUNCTION = """g (float[N,4] x) => (float[N,4] y) { a = local.f(x) y = local.f<k=2.0>(a) }
<domain: "local", opset_import: ["" : 17]>
f <k: float = 1.0> (p) => (q) { c = Constant<value_float: float = @k>() q = Mul(p, c) }"""
_TEXTS = (
    """g (float[N,4] x) => (float[N,4] y) {
      a = MatMul(x, w) b = Add(a, bias) s = Shape(b) c = Reshape(b, s) y = Relu(c) }""",
    """g (float[N,4] x, bool c) => (float[N,4] y) { a = MatMul(x, w)
      y = If(c) <then_branch = t () => (float[N,4] r) { r = Add(a, bias) },
                 else_branch = e () => (float[N,4] q) { k = Constant<value=float[1] {2}>()
                                                        q = Mul(a, k) }> }""",
    """g (float[N,4] x) => (float[N,4] y) { n = Constant<value_int=2>()
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[N,4] v) => (bool d, float[N,4] r) {
        d = Identity(c) r = MatMul(v, w) }> }""",
    """g (float[1,2,4,4] x, int64[3] i) => (float[1,2,4] y) { a = Conv<pads=[1,1,1,1]>(x, kernel)
      t = Transpose<perm=[0,1,3,2]>(a) g = Gather<axis=2>(t, i) c = Concat<axis=2>(g, a)
      y = ReduceMean<axes=[2], keepdims=0>(c) }""",
    _FUNCTION,
)
_NUMBERS = (0, 1, -1, -7, 3, 99, 2**31 - 1, 2**40, 2**62, -(2**63))
_NAMES = ("", "x", "y", "a", "w", "r", "f", "nowhere", "Loop", "If", "Constant", "Gemm", "\0", "<&")
_NOT_UTF8 = "\x7f\x7f"  # Protobuf writes no such name, so it is swapped in afterwards.


def valid(index):
    model = parse(_TEXTS[index % len(_TEXTS)], w=(4, 4), bias=(4,), kernel=(2, 2, 3, 3))
    model.opset_import.add(domain="local", version=1)
    return model


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(inner)


def _change(message, field, random):
    """Clear a field, drop or repeat an element, or put in another's name or a wild number."""
    value, choice = getattr(message, field.name), random.integers(4)
    names, numbers = (*_NAMES, _NOT_UTF8), _NUMBERS
    pool = {field.TYPE_STRING: names, field.TYPE_BYTES: (b"", b"\xff")}.get(field.type, numbers)
    new = pool[random.integers(len(pool))]
    if hasattr(value, "append"):
        index = random.integers(len(value))
        if choice == 0:
            del value[index]
        elif choice == 1 or field.message_type:
            value.append(value[index])
        else:
            value[index] = new
    elif choice == 0 or field.message_type:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, new)


def damaged(seed):
    """A model's bytes, with cycles, dangling or repeated names, bad sizes or flipped bytes."""
    random = np.random.default_rng(seed)
    model = valid(seed)
    for _ in range(random.integers(1, 4)):
        fields = list(_fields(model))
        try:
            _change(*fields[random.integers(len(fields))], random)
        except ValueError:  # The number does not fit the field.
            continue
    data = bytearray(model.SerializeToString().replace(_NOT_UTF8.encode(), b"\xff\xfe"))
    if random.random() < 0.1:  # One tensor, renamed wherever it stands.
        data = data.replace(b"\x01" + b"xyaw"[random.integers(4) :][:1], b"\x01\xff")
    if random.random() < 0.2:
        data[random.integers(len(data))] = random.integers(256)
    return bytes(data[: random.integers(len(data))] if random.random() < 0.03 else data)
