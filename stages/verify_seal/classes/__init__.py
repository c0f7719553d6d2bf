"""Who may see each file of the closure, and which files an edition leaves out."""
