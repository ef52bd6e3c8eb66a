"""Finding the series in input files and directories."""
