"""The ray caster that the RayIoU metric compiles when it is imported."""
