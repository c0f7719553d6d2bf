"""The benchmark: `make bench`. Timings live here and in docs/performance.md, never in a test."""
