"""How each framework names and orders the tensors of common layers, relative to one canonical form."""
