"""Tries the user's code before training, to find out which ways of running it give its own results."""
