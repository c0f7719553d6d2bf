"""`inventory`: the list of members, the packaging metadata, and the root that binds them."""
