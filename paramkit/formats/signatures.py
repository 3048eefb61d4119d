"""What a file's first bytes say that it is, once it is known not to be safetensors."""

import re
from collections.abc import Callable
from importlib import import_module

from paramkit.formats.contents import Contents
from paramkit.sources.file import File

_BOM = rb"(?:\xef\xbb\xbf)?"
_TEXT = rb"(?=[^\0-\x08\x0e-\x1f]*\Z)"
_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_UNPACK = "unpack it and open what is inside"
_NOT_READ = "which paramkit does not read"

# The first that matches wins. "module.function" reads the file, and any other text says what it is instead.
_SIGNATURES = [
    (rb"PK\x03\x04|PK\x05\x06", "zip_file.read"),
    (rb"\x93NUMPY", "numpy_file.read"),
    (rb"\x12\x01\0{6}", "mxnet_file.read"),
    (rb"\x80[\x02-\x05]|L119547037146038801333356L", "pickle_file.read"),
    (rb"\([dl]p\d+\n|[}\]]q[\0\x01]|c[\w.]+\n\w+\n[pq][\0\x01\d]", "pickle_file.read"),  # protocols 0 and 1
    (
        _BOM + rb"version https://(?:git-lfs|hawser)\.",
        "a Git LFS pointer, not the file that it stands for; run `git lfs pull`, or download the file itself",
    ),
    (
        _TEXT + rb"(?:\.\./)*(?:\.git)?/annex/objects/",
        "a git-annex pointer, not the file that it stands for; run `git annex get`",
    ),
    (
        _BOM + rb"\s*<(?i:!doctype|html|head|body|title|meta|script|!--|\?xml|error)",
        "an HTML or XML page, probably the error or login page of a failed download; download the file again",
    ),
    (_TEXT + _BOM + rb"\s*\{|(?:\xff\xfe|\xfe\xff)[\s\0]*\{", "shard_index.read"),
    (_TEXT + rb'.*"weight_map"', "shard_index.read"),  # which says where it stops being JSON
    (
        rb"[\xd8-\xda]\x5e\x3a\x7f",
        "an encrypted MindSpore checkpoint; load it in MindSpore with its key, and save it without",
    ),
    (rb"Salted__|age-encryption\.org/|-----BEGIN PGP", "an encrypted file; decrypt it first"),
    (_TEXT + rb"[\t-~]{8,}\Z", "a text file, not a checkpoint"),
    (rb"\n%b\n" % _VARINT, "mindspore_file.read"),
    (
        rb"\x08%b[\x12\x1a]%b\n%b[ -~]" % (_VARINT, _VARINT, _VARINT),
        "a MindSpore parallel strategy file, with layouts and no weights; open the checkpoint instead",
    ),
    (rb".{257}ustar", "torch_file.read_tar"),
    (rb"\x89HDF", f"an HDF5 file, such as Keras writes, {_NOT_READ}"),
    (rb"GGUF", f"a GGUF file, {_NOT_READ}"),
    (rb"\x08[\x01-\x20]\x12", f"probably an ONNX model, {_NOT_READ}"),
    (
        rb"\0{16}[^\0]\0{3}\x08",
        "Paddle inference parameters, which have no names; save the model's state_dict()",
    ),
    (rb"\x1f\x8b", f"a gzip archive; {_UNPACK}"),
    (rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", f"a compressed archive; {_UNPACK}"),
    # A map with its first key, a list of maps or arrays, a bare array, or an empty map.
    (rb"(?:[\x81-\x8f]|\xde..|\xdf\0...)[\0-\x0f\xa0-\xbf\xd9\xda]", "flax_file.read"),
    (
        rb"[\x91-\x9f][\x81-\x8f\xc7-\xc9\xd8]|(?:\xc7.|\xc8..|\xc9....|\xd8)[\x01\x03]\x93|\xdf\0{4}\Z",
        "flax_file.read",
    ),
]


def reader_for(file: File, head: bytes) -> Callable[[File], Contents] | None:
    """Raises if the file is known not to be a checkpoint."""
    for pattern, meaning in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            if " " in meaning:
                raise file.damaged(meaning)
            module, function = meaning.split(".")
            reader: Callable[[File], Contents] = getattr(import_module(f"paramkit.formats.{module}"), function)
            return reader
    return None
