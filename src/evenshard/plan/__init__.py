"""Gives each record a split, a shard and a place, from its reference alone."""
