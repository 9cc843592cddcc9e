"""Threads, forks, Ctrl-C, failed allocations and a damaged disk cache, all at once."""
