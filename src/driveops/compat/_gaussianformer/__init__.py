"""GaussianFormer's compiled extensions, and what a clone needs to start without installing them."""
