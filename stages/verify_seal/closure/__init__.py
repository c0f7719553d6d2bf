"""The closure of a seal: the files that it lists, and every file that a sealed RAES document points to."""
