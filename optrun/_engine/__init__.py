"""Trains a stack of trials. It reads and writes no files but the kernel cache."""
