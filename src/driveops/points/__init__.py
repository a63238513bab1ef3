"""Operators on point clouds. Import them from `driveops`."""
