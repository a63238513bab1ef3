"""What keeps the data sets and metrics of BEVFormer and its descendants from today's packages."""
