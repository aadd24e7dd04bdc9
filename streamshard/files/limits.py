"""The bounds that keep memory flat, whatever a file holds."""

MAX_ROW_CHARS = 4 * 1024 * 1024
"""Of a line, a cell, a row of several lines, or an item of a JSON array."""

MAX_AVRO_BLOCK_BYTES = 32 * 1024 * 1024
"""Of a block or the header, compressed or not."""

MAX_NESTING = 64
MAX_COLUMNS = 16_384
MAX_LINES_ABOVE_HEADER = 100
MAX_LISTED_FAULTS = 20
