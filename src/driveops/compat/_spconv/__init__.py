"""spconv 2, and the part of cumm that its users import."""
