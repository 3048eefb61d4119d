"""Finding the reader for a file or folder, by its content."""

import os

from paramkit.errors import FormatError
from paramkit.formats import safetensors
from paramkit.formats.contents import Contents
from paramkit.sources.file import File


def read(path: str | os.PathLike[str]) -> Contents:
    file = File(path)
    try:
        if safetensors.recognises(bytes(file.read(0, min(file.size, 512)))):
            return safetensors.read(file)
        raise file.damaged("not a checkpoint that paramkit reads")
    except FormatError:
        file.close()
        raise
