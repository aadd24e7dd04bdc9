"""What users declare: apps, entities, operations, workflows, sources and resources."""
