"""Splitting a block of bytes into lines. The last item is the unfinished line, if any."""

_SAMPLE, _LONG_LINE = 8192, 1024


def split_keeping_ends(block: bytes) -> list[bytes]:
    """Lines with their LF, CRLF or CR, and last whatever follows the final one."""
    lines = block.splitlines(True)
    return [*lines, b""] if block.endswith((b"\n", b"\r")) or not lines else lines


def split_lines(block: bytes) -> list[bytes]:
    """`split` looks at each byte in turn, and `find` at many at once, which repays long lines."""
    if block.count(b"\n", 0, _SAMPLE) > _SAMPLE // _LONG_LINE:
        return block.split(b"\n")
    lines, start = [], 0
    while (stop := block.find(b"\n", start)) >= 0:
        lines.append(block[start:stop])
        start = stop + 1
    return [*lines, block[start:]]
