"""A bundle's own metadata: its envelope, its rows, and the classes, limitations and projections that they name."""
