"""Plain values: dtypes, regions, names, roles and layouts. Nothing here reads or holds a tensor."""
