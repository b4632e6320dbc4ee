"""From the files and tables that people have to checked tables in DuckDB."""
