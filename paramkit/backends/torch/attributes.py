"""Training attributes on native parameters."""


class TorchAttributes:
    """The part of the backend that deals with attributes."""
