"""What a bundle says of itself: its envelope, its rows and their vocabularies."""
