"""Running under other releases of RAES and pyarrow."""
