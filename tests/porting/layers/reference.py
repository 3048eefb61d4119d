"""Every common layer in NumPy, on weights with torch's names and axes. Inputs have their channels first."""

import itertools
from dataclasses import dataclass

import numpy as np

EPSILON = 1e-3
GATES = {"lstm": 4, "gru": 3, "rnn": 1}


@dataclass(frozen=True)
class Case:
    """A layer from `inputs` to `outputs` features. `groups` also counts heads, and `layers=0` is a bare cell."""

    kind: str
    inputs: int = 4
    outputs: int = 4
    kernel: tuple = ()
    groups: int = 1
    layers: int = 1
    both_ways: bool = False
    variant: bool = False  # the framework's other way of storing this layer, where it has one

    @property
    def suffixes(self):
        directions = ["", "_reverse"][: 1 + self.both_ways]
        return [[f"_l{k}{way}" for way in directions] for k in range(self.layers)] or [[""]]

    def shapes(self):
        kind, i, o = self.kind, self.inputs, self.outputs
        if kind in GATES:
            rows, shapes = GATES[kind] * o, {}
            for k, layer in enumerate(self.suffixes):
                for s in layer:
                    shapes |= {f"weight_ih{s}": (rows, o * len(layer) if k else i), f"weight_hh{s}": (rows, o)}
                    shapes |= {f"bias_ih{s}": (rows,), f"bias_hh{s}": (rows,)}
            return shapes
        if kind == "attention":  # `inputs` is the width of the keys and values
            split = {"q_proj_weight": (o, o), "k_proj_weight": (o, i), "v_proj_weight": (o, i)}
            rest = {"in_proj_bias": (3 * o,), "out_proj.weight": (o, o), "out_proj.bias": (o,)}
            return ({"in_proj_weight": (3 * o, o)} if i == o else split) | rest
        if kind in ("linear", "conv", "conv_transpose"):
            whole, shared = (i, o) if kind == "conv_transpose" else (o, i)
            return {"weight": (whole, shared // self.groups, *self.kernel), "bias": (o,)}
        if kind in ("embedding", "prelu", "rms_norm"):
            return {"weight": (i, o) if kind == "embedding" else (o,)}
        statistics = ["running_mean", "running_var"] * (kind == "batch_norm")
        return dict.fromkeys(["weight", "bias", *statistics], (o,))

    def weights(self, seed=0):
        """A GRU's hidden bias of n is zero in the variant, since NNX has none."""
        random = np.random.default_rng(seed)
        found = {name: random.normal(0, 0.6, shape).astype("float32") for name, shape in self.shapes().items()}
        for name, value in found.items():
            if name == "running_var":
                value[...] = value**2 + 0.1
            if self.kind == "gru" and self.variant and name.startswith("bias_hh"):
                value[2 * self.outputs :] = 0
        return found

    def arguments(self):
        kind, random = self.kind, np.random.default_rng(1)
        if kind == "embedding":
            return [np.array([[0, 3, 1]], "int32")]
        if kind == "attention":
            shapes = [(2, 3, self.outputs), (2, 5, self.inputs)]
        elif kind in GATES:
            shapes = [(2, 3, self.inputs)] if self.layers else [(2, self.inputs), (2, self.outputs)]
        elif kind in ("linear", "layer_norm", "rms_norm"):
            shapes = [(2, self.inputs)]
        else:
            shapes = [(2, self.inputs, *[4] * len(self.kernel or (1, 1)))]
        return [random.normal(size=shape).astype("float32") for shape in shapes]

    def expected(self, weights):
        function = recurrent if self.kind in GATES else globals()[self.kind]
        return function(self, weights, *self.arguments())


def _along_channels(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def linear(case, w, x):
    return x @ w["weight"].T + w["bias"]


def embedding(case, w, x):
    return w["weight"][x]


def prelu(case, w, x):
    return np.where(x > 0, x, x * _along_channels(w["weight"], x))


def _by_group(array, axis, groups):
    return array.reshape(*array.shape[:axis], groups, -1, *array.shape[axis + 1 :])


def conv(case, w, x):
    sizes = [n - k + 1 for n, k in zip(x.shape[2:], case.kernel, strict=True)]
    x, weight = _by_group(x, 1, case.groups), _by_group(w["weight"], 0, case.groups)
    y = 0
    for at in itertools.product(*map(range, case.kernel)):
        window = x[..., *[slice(a, a + n) for a, n in zip(at, sizes, strict=True)]]
        y = y + np.einsum("ngi...,goi->ngo...", window, weight[..., *at])
    y = y.reshape(len(x), -1, *sizes)
    return y + _along_channels(w["bias"], y)


def conv_transpose(case, w, x):
    sizes = x.shape[2:]
    y = np.zeros((len(x), case.outputs, *[n + k - 1 for n, k in zip(sizes, case.kernel, strict=True)]))
    x, weight = _by_group(x, 1, case.groups), _by_group(w["weight"], 0, case.groups)
    for at in itertools.product(*map(range, case.kernel)):
        window = y[..., *[slice(a, a + n) for a, n in zip(at, sizes, strict=True)]]
        window += np.einsum("ngi...,gio->ngo...", x, weight[..., *at]).reshape(window.shape)
    return y + _along_channels(w["bias"], y)


def _affine(w, x):
    return x * _along_channels(w["weight"], x) + _along_channels(w["bias"], x)


def _normalised(x, groups):
    rows = x.reshape(len(x), groups, -1)
    return ((rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + EPSILON)).reshape(x.shape)


def batch_norm(case, w, x):
    return _affine(
        w, (x - _along_channels(w["running_mean"], x)) / _along_channels(w["running_var"] + EPSILON, x) ** 0.5
    )


def group_norm(case, w, x):
    return _affine(w, _normalised(x, case.groups))


def instance_norm(case, w, x):
    return _affine(w, _normalised(x, case.inputs))


layer_norm = group_norm


def rms_norm(case, w, x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + EPSILON) * w["weight"]


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _step(kind, w, suffix, x, h, c):
    a, b = x @ w[f"weight_ih{suffix}"].T + w[f"bias_ih{suffix}"], h @ w[f"weight_hh{suffix}"].T + w[f"bias_hh{suffix}"]
    if kind == "rnn":
        return np.tanh(a + b), c
    if kind == "gru":
        (ar, az, an), (br, bz, bn) = np.split(a, 3, -1), np.split(b, 3, -1)
        z = _sigmoid(az + bz)
        return (1 - z) * np.tanh(an + _sigmoid(ar + br) * bn) + z * h, c
    i, f, g, o = np.split(a + b, 4, -1)
    c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
    return _sigmoid(o) * np.tanh(c), c


def recurrent(case, w, x, state=None):
    """A cell takes one step from `state`, which is also an LSTM's memory."""
    if not case.layers:
        return _step(case.kind, w, "", x, state, state)[0]
    for layer in case.suffixes:
        y = np.zeros((*x.shape[:2], len(layer), case.outputs))
        for way, suffix in enumerate(layer):
            h = c = np.zeros((len(x), case.outputs))
            for t in range(x.shape[1])[:: -1 if way else 1]:
                h, c = _step(case.kind, w, suffix, x[:, t], h, c)
                y[:, t, way] = h
        x = y.reshape(*x.shape[:2], -1)
    return x


def attention(case, w, x, memory):
    fused = w.get("in_proj_weight")
    matrices = [w[f"{name}_proj_weight"] for name in "qkv"] if fused is None else np.split(fused, 3)
    q, k, v = (
        _by_group(values @ matrix.T + bias, 2, case.groups)
        for values, matrix, bias in zip((x, memory, memory), matrices, np.split(w["in_proj_bias"], 3), strict=True)
    )
    scores = np.exp(np.einsum("nqhd,nkhd->nhqk", q, k) / np.sqrt(q.shape[-1]))
    mixed = np.einsum("nhqk,nkhd->nqhd", scores / scores.sum(-1, keepdims=True), v).reshape(x.shape)
    return mixed @ w["out_proj.weight"].T + w["out_proj.bias"]


# In a square case, no shape can show a wrong order of axes.
CASES = {
    "linear-square": Case("linear"),
    "linear": Case("linear", 4, 6),
    "embedding-square": Case("embedding"),
    "embedding": Case("embedding", 5, 3),
    **{
        f"{kind}{len(kernel)}d{label}": Case(kind, inputs, outputs, kernel, groups, variant=len(kernel) == 1)
        for kind in ("conv", "conv_transpose")
        for label, inputs, outputs, groups, kernels in [
            ("-square", 2, 2, 1, [(2,), (2, 2), (2, 2, 2)]),
            ("", 4, 5, 1, [(3,), (2, 3), (1, 2, 3)]),
            ("-grouped", 4, 6, 2, [(3, 2)]),
        ]
        for kernel in kernels
    },
    **{kind: Case(kind) for kind in ("batch_norm", "layer_norm", "instance_norm", "rms_norm", "prelu")},
    "batch_norm3d": Case("batch_norm", kernel=(1, 1, 1)),
    "group_norm": Case("group_norm", groups=2),
    "prelu-shared": Case("prelu", outputs=1),
    **{f"{kind}-cell": Case(kind, 3, 2, layers=0) for kind in ("lstm", "gru")},
    "lstm-square": Case("lstm", 8, 2),
    "lstm-stacked": Case("lstm", 3, 3, layers=2, variant=True),
    "lstm-stacked-both-ways": Case("lstm", 3, 2, layers=2, both_ways=True),
    "gru-square": Case("gru", 6, 2, variant=True),
    "gru-both-ways": Case("gru", 3, 2, both_ways=True, variant=True),
    "gru-stacked-both-ways": Case("gru", 3, 2, layers=2, both_ways=True, variant=True),
    "rnn-square": Case("rnn", 3, 3),
    "attention-square": Case("attention", groups=2),
    "attention": Case("attention", 5, 6, groups=3),
}
