"""Tells formats apart by their content. A file's name plays no part."""

import re
from collections.abc import Collection

from streamshard.errors import ConfigurationError, InvalidData
from streamshard.files import avrofile, jsonfile, parquetfile
from streamshard.files.delimited import Delimited
from streamshard.files.faults import shown
from streamshard.files.options import ReadOptions
from streamshard.files.records import Record, Records, field_names
from streamshard.files.source import Source
from streamshard.files.table import Table, matching
from streamshard.files.text import Text

_HEAD_BYTES = 64 * 1024
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet. Unzip it, or save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    rb"BZh\d1AY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed. Unpack it, and pipe it to --file -",
    rb"%PDF-|\x89PNG|\xff\xd8\xff|SQLite format|\x7fELF|ARROW1\x00": "not a table. Export the rows as CSV",
    rb"(?s).{257}ustar": "a tar archive. Unpack it",
}
_JSON = {
    "lines": ("JSON Lines", jsonfile.read_lines),
    "array": ("JSON array", jsonfile.read_array),
    "objects": ("JSON objects", jsonfile.read_objects),
}


def open_table(source: Source, options: ReadOptions, wanted: Collection[str]) -> Table:
    """`wanted` has the names of the columns to look for."""
    with source.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(avrofile.MAGIC):
        return avrofile.open_avro(source)
    if head.startswith(parquetfile.MAGIC) and not head[4:5].isalnum() and head[4:5] not in b",;\t_":
        return parquetfile.open_parquet(source)
    for magic, advice in _OTHER_FORMATS.items():
        if re.match(magic, head):
            raise InvalidData(f"{source.name} is {advice}.")
    return _open_text(Text(source, head, options.encoding), options, wanted)


def _open_text(text: Text, options: ReadOptions, wanted: Collection[str]) -> Table:
    with text.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if not head.strip() and len(head) < _HEAD_BYTES:
        raise InvalidData(f"{text.name} is empty.")
    layout = None if options.columns else jsonfile.json_layout(text, head)
    if layout is None:
        return Delimited(text, options, wanted)
    kind, read = _JSON[layout]
    columns = field_names(text.name, read(text), wanted)
    if not matching(options.key, columns):
        _refuse_wrapped_rows(text.name, next(read(text), None), options.key)
    # Rejects are UTF-8, and the mark says so when they are loaded with the same --encoding.
    mark = "" if options.encoding is None else "\ufeff"
    return Records(f"{kind}, {text.encoding}", "line", columns, lambda _: read(text), mark)


def _refuse_wrapped_rows(name: str, first: Record | None, key: str) -> None:
    for field, value in first[1].items() if first and isinstance(first[1], dict) else ():
        if isinstance(value, list) and value and isinstance(value[0], dict) and matching(key, list(value[0])):
            path = f".{field}" if field.isascii() and field.isidentifier() else ".FIELD"
            raise ConfigurationError(
                f"{name} has its rows inside the field {shown(field)}, and a row must be at the top. "
                f"Take them out, as with jq '{path}', and pipe them to --file -."
            )
