"""`validate`: every RAES document against its schema and its model, and the documents against each other."""
