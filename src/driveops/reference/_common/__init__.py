"""Helpers that several references share."""
