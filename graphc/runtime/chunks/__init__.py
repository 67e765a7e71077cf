"""Runs a computation on a few examples at a time, with the result of the whole batch."""
