"""Training attributes on native parameters."""


class MXNetAttributes:
    """The part of the backend that deals with attributes."""
