"""The manifest of a sharded directory, and the names of its files. docs/sharded-format.md specifies them."""

import re
from typing import Annotated, NamedTuple

import msgspec

from paramkit.errors import FormatError
from paramkit.formats.contents import MAX_ENTRIES, MAX_HEADER_BYTES
from paramkit.formats.native import checksums
from paramkit.formats.native.manifest import Manifest

NAME = "paramkit-manifest.json"
VERSION = 1

_START = b'{"xxh3":"'
_GENERATION = r"paramkit-([0-9]{6,18})-([0-9a-f]{16})"
_OWN_FILE = re.compile(
    _GENERATION + r"-([0-9]{5,9})-(?:of-[0-9]{5,9}(?:\.([0-9]{1,9}))?\.safetensors|([0-9a-f]{16})-([0-9]{1,20})\.claim)"
)
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Generation(NamedTuple):
    """One save. `number` rises with each, and `key` is a checksum of everything in it but the tensors' values."""

    number: int
    key: str

    def __str__(self) -> str:
        return f"paramkit-{self.number:06d}-{self.key}"

    def file_name(self, writer: int, writers: int, part: int) -> str:
        return f"{self}-{writer:05d}-of-{writers:05d}{f'.{part}' if part else ''}.safetensors"

    def claim_name(self, writer: int, process: str, time: int) -> str:
        return f"{self}-{writer:05d}-{process}-{time}.claim"


class OwnFile(NamedTuple):
    """A file that paramkit wrote into a directory: pieces, or a claim, which has a `process`."""

    name: str
    generation: Generation
    writer: int
    part: int
    process: str | None
    time: int


def own_file(name: str) -> OwnFile | None:
    if not (found := _OWN_FILE.fullmatch(name)):
        return None
    number, key, writer, part, process, time = found.groups()
    return OwnFile(name, Generation(int(number), key), int(writer), int(part or 0), process, int(time or 0))


class Spread(msgspec.Struct, frozen=True, omit_defaults=True):
    layout: str
    writers: tuple[int, ...] | None = None  # of each rank of the mesh; None: the rank itself


class Kind(msgspec.Struct, frozen=True, array_like=True):
    """What many tensors have in common. One with no spread is stored whole, by writer 0."""

    dtype: str
    shape: tuple[_Count, ...]
    spread: _Count | None


class Stamp(msgspec.Struct, array_like=True):
    """One file of pieces."""

    writer: _Count
    header_bytes: Annotated[int, msgspec.Meta(ge=0, le=MAX_HEADER_BYTES)]
    data_bytes: Annotated[int, msgspec.Meta(ge=0, le=1 << 50)]
    header_xxh3: str


class Index(msgspec.Struct):
    version: int
    contents: Manifest
    spreads: list[Spread]
    kinds: list[Kind]
    kind_of: list[_Count]  # of each name that is not in `contents.stored_as`
    writers: _Count = 1  # one more than the highest
    number: _Count = 0
    key: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}\Z")] = "0" * checksums.DIGITS
    files: list[Stamp] = []  # by writer, and then by part

    @property
    def generation(self) -> Generation:
        return Generation(self.number, self.key)


def encode(index: Index) -> bytes:
    try:
        rest = b'",' + msgspec.json.encode(index)[1:] + b"\n"
    except UnicodeEncodeError as error:
        raise FormatError(f"the name {error.object!a} is not valid Unicode; rename it") from None
    if len(index.contents.names) > MAX_ENTRIES or len(rest) > MAX_HEADER_BYTES:
        raise FormatError(
            f"{len(index.contents.names)} entries and a manifest of {len(rest)} bytes are past the limits of "
            f"{MAX_ENTRIES} and {MAX_HEADER_BYTES}; keep large data in arrays, or save several checkpoints"
        )
    return _START + checksums.digest(rest).encode() + rest


def is_intact(text: bytes) -> bool:
    end = len(_START) + checksums.DIGITS
    return text[:end] == _START + checksums.digest(text[end:]).encode()


decode = msgspec.json.Decoder(Index).decode
