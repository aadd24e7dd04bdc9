"""`schemas/` tells other programs the truth about streamshard's own records."""

import io
import json

import fastavro

from scripts.schemas import DIRECTORY, expected_files
from streamshard.wire.stored import CHECKPOINT, Checkpoint


def test_schema_files_are_current():
    found = {path.name: path.read_text("utf-8") for path in DIRECTORY.glob("*.avsc")}
    assert {"Checkpoint.avsc", "Reply.avsc", "Snapshot.avsc"} <= set(found)
    assert found == expected_files(), "Run `make schemas`."


def test_another_avro_library_reads_a_record_with_its_schema_file():
    schemas = {
        path.stem: fastavro.parse_schema(json.loads(path.read_bytes())) for path in DIRECTORY.iterdir()
    }
    stored = CHECKPOINT.encode(Checkpoint(epoch=7, next_offsets={"bank.Account:3": 12}), 1)
    record = fastavro.schemaless_reader(io.BytesIO(stored[10:]), schemas["Checkpoint"])
    assert (record["epoch"], record["next_offsets"]) == (7, {"bank.Account:3": 12})
