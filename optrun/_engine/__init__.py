"""Advances a stack of any problem. `job` is the way in, and `runners` lists the ways to take steps."""
