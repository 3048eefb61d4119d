"""Training attributes on native parameters."""


class JaxAttributes:
    """The part of the backend that deals with attributes."""

    def attrs(self, tensor: object) -> None:
        return None
