"""Small apps, in learning order. Run one with `streamshard run streamshard.examples.counter:app`."""
