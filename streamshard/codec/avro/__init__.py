"""Shapes as Avro: schemas, generated encoders and decoders, and reading across releases."""
