"""`driveops bench`: the operators on real models' workloads, beside their peers and the hardware's floor."""
