"""`driveops check`: every operator against its float64 reference, on each device of this machine."""
