"""Training attributes on native parameters."""


class MindSporeAttributes:
    """The part of the backend that deals with attributes."""
