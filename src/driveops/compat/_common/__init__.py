"""What several libraries define alike, and the conversions that all of them need."""
