"""Running under another release of RAES or pyarrow, fetched for one process."""
