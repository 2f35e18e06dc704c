"""Reads a command line and YAML files as Hydra would, and makes checked trials of them."""
