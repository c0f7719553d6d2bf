"""Reading sealed documents without RAES."""
