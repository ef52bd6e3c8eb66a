"""The published methods, one module for each paper."""
