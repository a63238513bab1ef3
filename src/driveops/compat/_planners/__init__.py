"""What keeps the end-to-end planners on mmcv 1.x from running with today's packages."""
