"""What a study takes in: its runs, each through a graph of its own, and the files that are added to it."""
