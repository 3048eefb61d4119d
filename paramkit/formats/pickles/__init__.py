"""Pickles, read without importing or calling anything that they name.

`screen` checks the opcodes, `graph` unpickles them into inert records, and `builder` turns the records
whose names are on an allow-list into values.
"""
