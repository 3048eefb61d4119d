"""Reading the manifest and checksums of a file that has been read as plain safetensors."""

import msgspec

from paramkit.errors import ParamkitError
from paramkit.formats.contents import Contents
from paramkit.formats.native import checksums, manifest
from paramkit.formats.native.notes import NotedContents
from paramkit.sources.base import Source
from paramkit.sources.stored import FileSource
from paramkit.values.dtypes import dtype_named
from paramkit.values.names import printable

# With more than one mark, no single fault can make the file pass for plain safetensors.
MARKS = frozenset({manifest.KEY, checksums.HEADER_KEY, checksums.BLOCKS_KEY})

_decode_manifest = msgspec.json.Decoder(manifest.Manifest).decode


def read(stored: Contents, header: bytes) -> NotedContents:
    """A damaged header is reported in `damage`, with as much as could be read, so that the file can be salvaged."""
    (file,) = stored.files
    metadata = {key: value for key, value in stored.metadata.items() if key not in MARKS}
    contents = NotedContents("paramkit", stored.tree, [file], stored.convention, metadata)
    text = stored.metadata.get(manifest.KEY, "")
    if checksums.sealed(header) != header:
        contents.damage = file.damaged(
            f"damaged, or rewritten by another tool: the checksum of the header is wrong; {checksums.SALVAGE}"
        )
    version = manifest.VERSION
    try:
        version = manifest.version_of(text)
        record = _decode_manifest(text)
        contents.tree, contents.notes = manifest.restore(record, _entries(record, stored.tree))
        contents.convention = record.convention
    except (ValueError, TypeError, LookupError, RecursionError, msgspec.DecodeError, ParamkitError) as error:
        problem = file.damaged(f"malformed manifest: {printable(repr(error))}")
        contents.damage = contents.damage or (problem if version <= manifest.VERSION else None)
    if version > manifest.VERSION and not contents.damage:
        raise file.damaged(f"it has format version {version}, and this paramkit reads {manifest.VERSION}; upgrade it")
    spans = {name: (source.offset, source.nbytes) for name, source in stored.tree.items()}
    digests = stored.metadata.get(checksums.BLOCKS_KEY, "")
    file.checksums = checksums.BlockChecksums(8 + len(header), digests, spans)
    return contents


def _entries(record: manifest.Manifest, stored: dict[str, FileSource]) -> list[Source]:
    found: dict[str, FileSource] = dict(stored)
    for name, true_dtype in record.dtypes.items():
        raw, dtype = stored[name], dtype_named(true_dtype)
        if raw.dtype.itemsize != 1 or raw.shape[-1] != dtype.itemsize:
            raise ValueError(f"{name} does not hold the bytes of {dtype} values")
        found[name] = FileSource(raw.file, raw.offset, raw.shape[:-1], dtype)
    aliases = record.stored_as
    if {aliases.get(name, name) for name in record.names} != found.keys():
        raise ValueError("it lists other entries than the file holds")
    return [found[aliases[name]].labelled(None) if name in aliases else found[name] for name in record.names]
