"""Rewrites a pickle so that the C unpickler can run it safely, and without its array bytes.

Left alone, that unpickler allocates whatever a length or a memo index declares, overflows the C stack when it
hashes a deep tuple, and lets BUILD set attributes on anything. So lengths and indices are checked here, and
the opcodes that hash or set attributes become persistent ids, `(operand, action)`, which `graph` carries out.
"""

import pickle as op
import re
from typing import NamedTuple

from paramkit.formats.binary.spans import Cursor, Span
from paramkit.formats.contents import MAX_ENTRIES, MAX_HEADER_BYTES

NEW_DICT, SET_STATE, PAYLOAD = range(3)

_SHORT_TEXT = 96  # the pattern below has a branch for each length up to this
_LONG_TEXT = 1024  # longer text may be an array's bytes, so it stays in the file
_LONGEST_PLAIN = _SHORT_TEXT + 5
_SMALL_MEMO = 1 << 20
_MAX_STEPS = 8 * MAX_ENTRIES


class Payload(NamedTuple):
    span: Span
    encoding: str | None  # None for bytes


def _action(action: int) -> bytes:
    return op.BININT1 + bytes([action]) + op.TUPLE2 + op.BINPERSID


def _plain_run() -> re.Pattern[bytes]:
    """Matches a run of opcodes that need no attention, which is nearly all of a pickle."""
    bare = rb"[()012NQR\]aelostu\x85-\x89\x93\x94]*"
    lengths = [(re.escape(bytes([length])), length) for length in range(_SHORT_TEXT)]
    with_operand = [
        rb"r..[\0-\x0f]\0",  # LONG_BINPUT below _SMALL_MEMO
        rb"[Khq\x80].",
        rb"X(?=.\0\0\0)(?:%b)" % b"|".join([b"%b.{%d}" % (byte, length + 3) for byte, length in lengths]),
        rb"\x8c(?:%b)" % b"|".join([b"%b.{%d}" % pair for pair in lengths]),
        rb"M..",
        rb"[Jj]....",
        rb"G.{8}",
    ]
    return re.compile(b"%b(?:(?:%b)%b)*" % (bare, b"|".join(with_operand), bare), re.DOTALL)


_match_plain = _plain_run().match
_REPLACED = {
    op.EMPTY_DICT: op.EMPTY_TUPLE + _action(NEW_DICT),
    op.DICT: op.TUPLE + _action(NEW_DICT),
    op.BUILD: op.TUPLE2 + _action(SET_STATE),
    op.EMPTY_SET: op.EMPTY_LIST,
    op.ADDITEMS: op.APPENDS,
    op.FROZENSET: op.LIST,
    op.NEWOBJ: op.REDUCE,
    op.NEWOBJ_EX: op.TUPLE2 + op.REDUCE,
    op.READONLY_BUFFER: b"",
}
# opcode -> bytes in its length, the longest that stays in the pickle, encoding
_SIZED: dict[bytes, tuple[int, int, str | None]] = {
    op.SHORT_BINBYTES: (1, -1, None),
    op.BINBYTES: (4, -1, None),
    op.BINBYTES8: (8, -1, None),
    op.BYTEARRAY8: (8, -1, None),
    op.SHORT_BINSTRING: (1, _LONG_TEXT, "latin1"),
    op.BINSTRING: (4, _LONG_TEXT, "latin1"),
    op.SHORT_BINUNICODE: (1, _LONG_TEXT, "utf-8"),
    op.BINUNICODE: (4, _LONG_TEXT, "utf-8"),
    op.BINUNICODE8: (8, _LONG_TEXT, "utf-8"),
    op.LONG1: (1, _LONG_TEXT, None),
    op.LONG4: (4, _LONG_TEXT, None),
}
_LINES = dict.fromkeys([op.INT, op.LONG, op.FLOAT, op.STRING, op.UNICODE, op.GET, op.PERSID], 1)
_LINES |= {op.GLOBAL: 2, op.INST: 2}
_FETCH_PAYLOAD = _action(PAYLOAD)


def screen(cursor: Cursor) -> tuple[bytearray, list[Payload]]:
    """The pickle at the cursor, and the bytes and long texts that were left in the file."""
    out = bytearray()
    payloads: list[Payload] = []
    span = cursor.span
    for _ in range(_MAX_STEPS):
        buffer, at = cursor.window(_LONGEST_PLAIN)
        end = _match_plain(buffer, at).end()  # type: ignore[union-attr]
        out += buffer[at:end]
        cursor.position += end - at
        if len(out) > MAX_HEADER_BYTES:
            break
        if end > at and len(buffer) - end < _LONGEST_PLAIN:
            continue  # the buffer may have cut an opcode in two
        code = cursor.take(1, "the pickle")
        if code in _REPLACED:
            out += _REPLACED[code]
        elif code in _SIZED:
            width, longest, encoding = _SIZED[code]
            size = cursor.integer(width)
            if size <= longest:
                out += code + size.to_bytes(width, "little") + cursor.take(size)
            elif code == op.LONG4:
                raise span.file.damaged(f"its pickle has an integer past the limit of {_LONG_TEXT} bytes")
            else:
                start = span.start + cursor.skip(size, "an array or text in the pickle")
                out += op.BININT + len(payloads).to_bytes(4, "little") + _FETCH_PAYLOAD
                payloads.append(Payload(Span(span.file, span.store, start, size), encoding))
        elif code == op.STOP:
            out += code
            return out, payloads
        else:
            out += _rare(code, cursor, len(out))
    raise span.file.damaged(
        f"its pickle is past the limit of {MAX_HEADER_BYTES} bytes besides arrays, or of {_MAX_STEPS} objects"
    )


def _rare(code: bytes, cursor: Cursor, written: int) -> bytes:
    if code in _LINES:
        return code + b"".join([cursor.line() for _ in range(_LINES[code])])
    if code == op.FRAME:
        cursor.skip(8)
        return b""
    if code in (op.PUT, op.LONG_BINPUT):
        digits = cursor.line().strip() if code == op.PUT else b"%d" % cursor.integer(4)
        if digits.isdigit() and len(digits) <= 10 and int(digits) < max(_SMALL_MEMO, written):
            return op.LONG_BINPUT + int(digits).to_bytes(4, "little")
    elif code in b"Khq\x80MJjG":  # the pattern above takes these unless their operand is cut off
        raise cursor.span.overrun(cursor.span.size + 1, "the pickle")
    raise cursor.span.file.damaged(f"malformed pickle: opcode {code!r} is invalid before byte {cursor.position}")
