"""Mirrors and sinks. Only a region of an app that declares one imports this, and so SQLAlchemy."""
