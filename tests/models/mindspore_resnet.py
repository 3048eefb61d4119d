"""ResNet-18 in MindSpore."""

from mindspore import nn, ops


def conv(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, pad_mode="pad", padding=size // 2)


class Block(nn.Cell):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        shortcut = [conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else [nn.Identity()]
        self.downsample = nn.SequentialCell(shortcut)

    def construct(self, x):
        return ops.relu(self.bn2(self.conv2(ops.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def stage(inputs, outputs):
    return nn.SequentialCell([Block(inputs, outputs, outputs // inputs), Block(outputs, outputs, 1)])


class ResNet18(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = conv(3, 64, 7, 2), nn.BatchNorm2d(64)
        self.pool = nn.MaxPool2d(3, 2, pad_mode="pad", padding=1)
        self.layer1, self.layer2 = stage(64, 64), stage(64, 128)
        self.layer3, self.layer4 = stage(128, 256), stage(256, 512)
        self.fc = nn.Dense(512, 1000)

    def construct(self, x):
        x = self.pool(ops.relu(self.bn1(self.conv1(x))))
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))
