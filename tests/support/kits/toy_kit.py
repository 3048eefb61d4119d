import toy

name = "toy"
parameter_type = toy.Tensor
unstorable = set()
tensor = parameter = toy.from_numpy
values = toy.Tensor.to_numpy
