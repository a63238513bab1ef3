"""The part of flash_attn that camera models call, on torch's own attention."""
