"""Summaries, notes, tables and plots."""
