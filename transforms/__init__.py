"""Beam PTransforms."""
