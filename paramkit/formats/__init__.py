"""File formats. A format only lists entries and writes bytes; none imports a framework."""
