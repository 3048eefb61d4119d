"""Nested trees: the only code that walks them."""
