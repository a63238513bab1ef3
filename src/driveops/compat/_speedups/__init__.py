"""Faster versions of the Python loops in models' heads and assigners."""
