import torch
from torch import nn

name = convention = "torch"
parameter_type = nn.Parameter
unstorable = set()


def tensor(array):
    return torch.tensor(array)


def parameter(array):
    return nn.Parameter(tensor(array), array.dtype.kind == "f")


def values(native):
    native = native.detach()
    return (native.float() if native.is_floating_point() and native.itemsize < 4 else native).numpy().copy()


def lazy_ones(shape):
    return nn.Parameter(torch.ones(shape, device="meta"))


linear, embedding, layer_norm, batch_norm, sequential = (
    nn.Linear,
    nn.Embedding,
    nn.LayerNorm,
    nn.BatchNorm2d,
    nn.Sequential,
)


def conv(inputs, outputs, kernel):
    return nn.Conv2d(inputs, outputs, kernel)


def module(**children):
    model = nn.Module()
    for key, child in children.items():
        setattr(model, key, child)
    return model


def ready(model):
    return model


def call(layer, array):
    return values(layer.eval()(tensor(array)))


def trainer(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(array):
        optimizer.zero_grad()
        model(tensor(array)).sum().backward()
        optimizer.step()

    return step
