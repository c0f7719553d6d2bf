"""Where evidence comes from: finding runs, reading folders and archives, and authenticating and making seals."""
