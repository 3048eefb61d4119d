"""ResNet-18 in Flax NNX, for inference on channel-last images."""

from flax import nnx


def conv(inputs, outputs, size, stride, rngs):
    # Flax's default padding, "SAME", is not torch's when the stride is 2.
    return nnx.Conv(
        inputs, outputs, (size, size), stride, padding=size // 2, use_bias=False, precision="highest", rngs=rngs
    )


def norm(width, rngs):
    return nnx.BatchNorm(width, use_running_average=True, rngs=rngs)


class Block(nnx.Module):
    def __init__(self, inputs, outputs, stride, rngs):
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride, rngs), norm(outputs, rngs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3, 1, rngs), norm(outputs, rngs)
        shortcut = [conv(inputs, outputs, 1, stride, rngs), norm(outputs, rngs)] if stride > 1 else []
        self.downsample = nnx.Sequential(*shortcut)

    def __call__(self, x):
        return nnx.relu(self.bn2(self.conv2(nnx.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def stage(inputs, outputs, rngs):
    return nnx.Sequential(Block(inputs, outputs, outputs // inputs, rngs), Block(outputs, outputs, 1, rngs))


class ResNet18(nnx.Module):
    def __init__(self, rngs):
        self.conv1, self.bn1 = conv(3, 64, 7, 2, rngs), norm(64, rngs)
        self.layer1, self.layer2 = stage(64, 64, rngs), stage(64, 128, rngs)
        self.layer3, self.layer4 = stage(128, 256, rngs), stage(256, 512, rngs)
        self.fc = nnx.Linear(512, 1000, precision="highest", rngs=rngs)

    def __call__(self, x):
        x = nnx.max_pool(nnx.relu(self.bn1(self.conv1(x))), (3, 3), (2, 2), ((1, 1), (1, 1)))
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((1, 2)))
