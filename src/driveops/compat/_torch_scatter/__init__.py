"""The part of torch_scatter that OpenPCDet and Pointcept call."""
