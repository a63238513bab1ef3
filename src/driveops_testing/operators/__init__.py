"""One module per operator, named after it, which defines `OP = OpInfo(...)`. `bev_pool.py` is the model."""
