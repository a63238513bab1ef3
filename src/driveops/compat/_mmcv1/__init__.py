"""What keeps mmcv 1.x, and the models on it, from running with today's packages."""
