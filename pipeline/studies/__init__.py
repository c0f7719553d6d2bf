"""Making a study from its sources, and a deposit from a study."""
