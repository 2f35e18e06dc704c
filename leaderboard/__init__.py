"""Renews the shipped settings and their page from a finished comparison. Run it with `make leaderboard`."""
