"""Another program sends and reads Avro with the exported schemas and a stock library."""

import io
import json

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from streamshard.catalog.exported import Exported
from streamshard.testing import Cluster
from tests.support.releases import first, release


def prefix(schema):
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def test_a_call_in_avro_is_answered_in_avro(tmp_path):
    app, _ = release(first)
    with Cluster(app) as cluster:
        Exported(tmp_path, app).add_own()
        arguments, result = (
            json.loads(next(tmp_path.glob(f"bank.Account.deposit.{kind}.*.avsc")).read_text())
            for kind in ("operation", "result")
        )
        body = io.BytesIO()
        fastavro.schemaless_writer(body, arguments, {"amount": 5})
        headers = {"streamshard.reply": "1:token"}
        cluster.feed("bank.Account", prefix(arguments) + body.getvalue(), key="a", headers=headers)
        (reply,) = cluster.records("bank.replies")
    assert (reply.key, reply.value[:10]) == (b"token", prefix(result))
    assert fastavro.schemaless_reader(io.BytesIO(reply.value[10:]), result) == {"value": 5}
