"""`project`: derived, loss-accounted views of the closure. One module for each mapping in the registry."""
