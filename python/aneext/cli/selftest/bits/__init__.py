"""Probes whose outputs the report keeps, so that the engine's arithmetic can be worked out."""
