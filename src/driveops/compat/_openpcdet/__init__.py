"""OpenPCDet's compiled extensions, and the mends that it needs on today's torch and NumPy."""
