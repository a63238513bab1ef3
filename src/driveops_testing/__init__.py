"""What tests and times driveops: a record for each operator, `driveops check` and `driveops bench`.

The library never imports this package, and none of its names is public. Start with `opinfo.py`.
"""
