"""`verify-seal`, the only stage that reads a run: it finds the seal's closure, classes it, and stores what ships."""
