"""Saving, loading and migrations."""
