"""Lets Pointcept be imported without the compiled packages that only some of its models call."""
