"""The schema and files of recommendation records: a user's history, top items and sessions."""
