"""Erases a user from the files and stores that the other commands write."""
