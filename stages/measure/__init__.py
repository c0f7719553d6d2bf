"""`measure`: the digest and size of a run's archive, by which a study lists it."""
