"""What every workload shares: processes, topics, clocks, checks and the report."""
