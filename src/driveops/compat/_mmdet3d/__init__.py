"""The compiled modules of mmdetection3d 0.17, and of the forks that carry them."""
