"""A tag says what a tensor is besides its numbers, such as a random key."""

# A hint only steers later arithmetic. A target takes it from its source, and a format may leave it out.
HINT = "hint:"


def is_hint(tag: str) -> bool:
    return tag.startswith(HINT)
