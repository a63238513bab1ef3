"""Operators that sample or pool camera features. Import them from `driveops`."""
