"""Checkpoints: anything that weights can be read from, and saving them."""
