"""Parameters, and the rules for writing to them."""
