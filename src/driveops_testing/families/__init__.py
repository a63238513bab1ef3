"""Sample builders, extremes and parts of records that several operators share."""
