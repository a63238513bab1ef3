"""ViDAR's fork of chamferdist."""
