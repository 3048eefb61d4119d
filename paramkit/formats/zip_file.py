"""Telling apart the formats that are zip archives."""

from paramkit.formats.binary.spans import Span
from paramkit.formats.binary.zips import Archive
from paramkit.formats.contents import Contents
from paramkit.sources.file import File
from paramkit.values.names import listed

_SAVE_WEIGHTS = "load it with torch and save its state_dict()"
# By the name of a member, below the archive's one folder.
_OTHERS = {
    "constants.pkl": f"a TorchScript archive, which is a program, not a checkpoint; {_SAVE_WEIGHTS}",
    ".data/extern_modules": f"a torch.package archive, which is a program, not a checkpoint; {_SAVE_WEIGHTS}",
    "archive_format": f"a torch.export archive, which is a program, not a checkpoint; {_SAVE_WEIGHTS}",
    "model.weights.h5": "a Keras archive, which paramkit does not read",
}


def read(file: File) -> Contents:
    archive = Archive(Span.of(file))
    # Zipping a folder again adds entries for folders, and on macOS for attributes.
    names = [name for name in archive.members if not name.endswith("/") and not name.startswith("__MACOSX/")]
    folders = [name[:-8] for name in names if name.endswith("/data.pkl") or name == "data.pkl"]
    for folder in {"", *folders[:1], *(name.partition("/")[0] + "/" for name in names[:1])}:
        for member, what in _OTHERS.items():
            if folder + member in archive.members:
                raise file.damaged(what)
    if len(folders) == 1:
        from paramkit.formats import torch_file

        return torch_file.read_zip(archive, folders[0])
    arrays = [name for name in names if name.endswith(".npy")]
    if not folders and (arrays or not names):
        from paramkit.formats import numpy_file

        return numpy_file.read_zip(archive, arrays)
    raise file.damaged(f"a zip archive of {listed(names, 3)}, not a checkpoint; unpack it and open what is inside")
