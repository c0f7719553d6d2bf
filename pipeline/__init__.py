"""The export graph, its runner, and the Python API that the command is a thin layer over."""
