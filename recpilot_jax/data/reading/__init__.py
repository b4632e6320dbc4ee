"""Reads logs and catalogues from files or dataframes into validated DuckDB tables."""
