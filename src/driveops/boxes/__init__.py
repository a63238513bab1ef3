"""Operators on boxes. Import them from `driveops`."""
