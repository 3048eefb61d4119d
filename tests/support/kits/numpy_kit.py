import numpy as np

name = "numpy"
parameter_type = np.ndarray
unstorable = set()
tensor = parameter = values = np.array
