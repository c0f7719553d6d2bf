"""`catalogue@2`: what catalogues and hubs read about a study, from its CITATION.cff and its tables."""
