"""The sets of libraries that models are written on, for `driveops install` and `driveops info`."""
