"""mmcv's compiled half, and what else stands between its models and today's torch."""
