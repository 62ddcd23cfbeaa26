"""Files and lines straight to features, with no screen between."""

from pathlib import Path

from peergrad.data.encoding.encoder import encode, read_like
from peergrad.data.encoding.statistics import Statistics, summarize
from peergrad.data.lines import LineReader, first_rows
from peergrad.learning.samples import Table


def encode_file(encoding, path, notes=None):
    return encode(encoding, read_like(encoding, Path(path)), notes)


def summarize_lines(section, lines):
    return summarize(section, rows) if (rows := first_rows(section, lines)) else Statistics()


class LineEncoder(LineReader):
    def encode(self, *lines):
        return (rows := self.rows(*lines)) and Table(*encode(self.encoding, rows))
