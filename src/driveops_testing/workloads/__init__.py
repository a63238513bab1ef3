"""What benchmark workloads are made of: scenes at the sizes of real models, variants, and peers."""
