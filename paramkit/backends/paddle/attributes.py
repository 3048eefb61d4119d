"""Training attributes on native parameters."""


class PaddleAttributes:
    """The part of the backend that deals with attributes."""
