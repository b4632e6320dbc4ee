"""Keeps each user's latest events, so that a request needs only the user's id."""
