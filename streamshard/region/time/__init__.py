"""What a region does for event time: the rounds of the watermark, and the copies of tables."""
