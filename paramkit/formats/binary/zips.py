"""Zip archives. `zipfile` writes them, but costs too much per member to read them."""

import struct
from collections.abc import Iterable
from typing import Any, BinaryIO

from paramkit.formats.binary.blocks import check_crc, inflate
from paramkit.formats.binary.decoded import Decoded
from paramkit.formats.binary.passes import Passes
from paramkit.formats.binary.spans import Cursor, Span
from paramkit.formats.contents import MAX_ENTRIES
from paramkit.values.names import printable

_END = struct.Struct("<4s8xIIH")  # signature, directory's size and offset, comment's length
_END64 = struct.Struct("<4s36xQQ")
_LOCATOR64_BYTES = 20
_LISTED = struct.Struct("<4s4xHH4xIIIHHH8xI")
_LOCAL = struct.Struct("<4s22xHH")
_EXTRA = struct.Struct("<HH")
_IN_ZIP64 = 0xFFFFFFFF
_STORED, _DEFLATED = 0, 8
_ENCRYPTED, _UTF8 = 1, 1 << 11
_MAX_DEFLATE_RATIO = 1032
_ALIGNMENT = 64


class Archive:
    def __init__(self, span: Span) -> None:
        self.span = span
        self._cursor = Cursor(span)
        self._passes = Passes()
        self._inflated: dict[str, Span] = {}
        # name -> flags, method, CRC, stored size, size, offset of the local header
        self.members: dict[str, tuple[int, int, int, int, int, int]] = {}
        try:
            self._list(self._directory())
        except (struct.error, UnicodeDecodeError):
            raise span.file.damaged("malformed: the zip directory cannot be parsed") from None

    def _directory(self) -> bytes:
        span = self.span
        for reach in _END.size, _END.size + 0xFFFF:  # a comment may follow
            start = max(0, span.size - reach)
            tail = span.read(start, span.size - start)
            if (found := tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))) >= 0:
                break
        else:
            raise span.file.damaged("truncated: the zip directory is missing; copy or download it again")
        _, size, offset, _ = _END.unpack_from(tail, found)
        end = start + found
        if (end64 := end - _LOCATOR64_BYTES - _END64.size) >= 0:
            signature, *place = _END64.unpack(span.read(end64, _END64.size))
            if signature == b"PK\6\6":
                end, (size, offset) = end64, place
        if offset + size != end:
            raise span.file.damaged(
                "the zip directory is not where it should be: the file is damaged, or is several archives in "
                "a row, like a .distcp file of torch.distributed.checkpoint, whose folder is what to open"
            )
        return span.read(offset, size, "the zip directory")

    def _list(self, directory: bytes) -> None:
        members, unpack, damaged = self.members, _LISTED.unpack_from, self.span.file.damaged
        at = total = 0
        while at < len(directory):
            magic, flags, method, crc, stored, size, named, extra, comment, offset = unpack(directory, at)
            if magic != b"PK\1\2":
                raise struct.error
            start = at + 46
            at = start + named
            spelt = directory[start:at]
            name = spelt.decode() if flags & _UTF8 or spelt.isascii() else spelt.decode("cp437")
            if _IN_ZIP64 in (size, stored, offset):
                size, stored, offset = _widened(directory[at : at + extra], size, stored, offset)
            if name in members:
                raise damaged(f"malformed: the zip has two members named {printable(name)}")
            members[name] = flags, method, crc, stored, size, offset
            at += extra + comment
            total += stored
        if len(members) > MAX_ENTRIES:
            raise damaged(f"it lists {len(members)} entries, and the limit is {MAX_ENTRIES}")
        if total > self.span.size:
            raise damaged("malformed: the members of the zip overlap, or claim more bytes than it has")

    def open(self, name: str) -> Span:
        """A member's content."""
        span, cursor = self.span, self._cursor
        if (member := self.members.get(name)) is None:
            raise span.file.damaged(f"malformed: the zip has no member {printable(name)}")
        flags, method, crc, stored, size, cursor.position = member
        magic, named, extra = _LOCAL.unpack(cursor.take(30))
        start = cursor.position + named + extra
        if flags & _ENCRYPTED:
            raise span.file.damaged("an encrypted zip archive; decrypt it first")
        if magic == b"PK\3\4" and start + stored <= span.size:
            content = Span(span.file, span.store, span.start + start, stored)
            if method == _STORED and stored == size:
                return content
            if method == _DEFLATED and size <= stored * _MAX_DEFLATE_RATIO:
                decoded = Decoded(content, inflate, size, printable(name), self._passes, crc)
                return self._inflated.setdefault(name, decoded.span())
        if method not in (_STORED, _DEFLATED):
            raise span.file.damaged(
                f"{printable(name)} is compressed by zip method {method}; zip it again with deflate or none"
            )
        raise span.file.damaged(f"malformed: the zip member {printable(name)} has a wrong offset or size")

    def has_crcs(self) -> bool:
        return any(member[2] for member in self.members.values())

    def check_crcs(self) -> None:
        for name, (_, _, crc, *_) in self.members.items():
            if crc:  # torch leaves it zero when told not to compute it
                check_crc(self.open(name), crc, printable(name))


def _widened(extra: bytes, *fields: int) -> list[int]:
    """The fields too large for 32 bits follow each other in the extra record of kind 1."""
    at = 0
    while (record := _EXTRA.unpack_from(extra, at))[0] != 1:
        at += _EXTRA.size + record[1]
    wide = list(struct.unpack_from(f"<{fields.count(_IN_ZIP64)}Q", extra, at + _EXTRA.size))
    return [wide.pop(0) if field == _IN_ZIP64 else field for field in fields]


def write(stream: BinaryIO, members: Iterable[tuple[str, int, Iterable[Any]]]) -> None:
    """Store each (name, size, buffers) uncompressed and aligned, with no trace of the time or the system."""
    import zipfile

    with zipfile.ZipFile(stream, "w") as archive:
        for name, size, buffers in members:
            info = zipfile.ZipInfo(name)
            info.create_system = 3
            wide = size >= 1 << 30
            header = _LOCAL.size + len(name.encode()) + _EXTRA.size + (20 if wide else 0)
            padding = -(stream.tell() + header) % _ALIGNMENT
            info.extra = _EXTRA.pack(0x4246, padding) + bytes(padding)  # the kind that torch pads with
            with archive.open(info, "w", force_zip64=wide) as member:
                for buffer in buffers:
                    member.write(buffer)
