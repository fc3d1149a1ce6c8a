"""What the benchmarks share: programs to compare, minimal clients, timing and tables."""
