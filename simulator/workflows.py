"""The bank's workflows."""
