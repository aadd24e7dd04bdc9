"""The streamshard apps under measurement, and their clients."""
