"""Runs one of the LLM's SQL queries in a process of its own, with JSON on stdin and stdout.

DuckDB's settings are what keeps a query from files, the network and extensions. The check of the
syntax tree explains a refusal in words that the LLM can act on, and hides those settings.
"""

import contextlib
import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import duckdb

LONGEST_CELL, MOST_COLUMNS = 400, 48
TABLE_FUNCTIONS = {"range", "generate_series", "unnest"}
SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "temp_directory": "",
    "threads": 1,
}


class Refused(Exception):
    """The LLM's SQL query is not allowed. The message is shown to the LLM."""


def locked_connection(files: list[str], memory: int) -> duckdb.DuckDBPyConnection:
    """Opens DuckDB `files` read-only, and then disables external access and locks the settings."""
    connection = duckdb.connect(config=SETTINGS | {"memory_limit": f"{memory // 2}B"})
    for number, file in enumerate(files):
        quoted = file.replace("'", "''")
        connection.execute(f"ATTACH '{quoted}' AS m{number} (READ_ONLY)")
    connection.execute(f"""SET search_path = '{",".join(f"m{n}" for n in range(len(files)))}';
        SET enable_progress_bar = false; SET python_enable_replacements = false;
        SET enable_external_access = false; SET lock_configuration = true""")
    return connection


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else []:
        yield from _nodes(branch)


def _checked(connection: duckdb.DuckDBPyConnection, query: str, tables: list[str]) -> str:
    """Checks a query's syntax tree, and returns it as SQL with no comment or semicolon."""
    ((text,),) = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    parsed = json.loads(text)
    if parsed.get("error_type") == "parser":
        raise Refused(parsed["error_message"])
    if len(parsed.get("statements", [])) != 1:
        raise Refused("Give one SELECT, and nothing else. A PIVOT has to list its values.")
    nodes = list(_nodes(parsed))
    named = [entry["key"] for node in nodes for entry in node.get("cte_map", {}).get("map", [])]
    # Outside its scope, a name from WITH could mean one of DuckDB's own views.
    views = connection.execute("SELECT view_name FROM duckdb_views()").fetchall() if named else []
    known = {name.lower() for name in tables + named} - {name for (name,) in views}
    for node in nodes:
        kind, function = node.get("type"), node.get("function", {}).get("function_name", "")
        if kind == "BASE_TABLE" and node["table_name"].lower() not in known:
            name = f"{node['schema_name']}.{node['table_name']}".removeprefix(".")
            raise Refused(f"There is no table {name}. There are {', '.join(tables)}.")
        if kind == "TABLE_FUNCTION" and function.lower() not in TABLE_FUNCTIONS:
            raise Refused(f"{function} is not allowed.")
        if node.get("function_name", "").lower() == "current_setting":
            raise Refused("current_setting is not allowed.")
    return connection.execute("SELECT json_deserialize_sql(?)", [text]).fetchall()[0][0]


def run(
    query: str, files: list[str], tables: list[str], rows: int, memory: int, seconds: float
) -> dict[str, Any]:
    """Limits this process's memory and CPU, and runs the SQL. Returns its result or an error."""
    import resource  # The parent imports this file too, and Windows has no such module.

    # DuckDB's own memory limit does not count strings and lists. The CPU limit ends a worker whose
    # parent was killed.
    limits = {resource.RLIMIT_DATA: memory, resource.RLIMIT_CPU: math.ceil(seconds) + 1}
    for kind, most in (limits | {resource.RLIMIT_FSIZE: 0, resource.RLIMIT_CORE: 0}).items():
        # macOS refuses a limit on data, and any system one above the user's own hard limit.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (most, most))
    try:
        connection = locked_connection(files, memory)
        result = connection.sql(_checked(connection, query, tables))
        if len(names := result.columns) > MOST_COLUMNS:
            raise Refused(f"A result may have {MOST_COLUMNS} columns.")
        cells = ", ".join(f"left(#{n + 1}::VARCHAR, {LONGEST_CELL + 1})" for n in range(len(names)))
        found = result.limit(rows + 1).project(cells).fetchall()
    except (duckdb.OutOfMemoryException, MemoryError):
        return {"error": "The query needed more memory than it may have."}
    except (duckdb.Error, Refused, RecursionError) as error:
        return {"error": " ".join(str(error).split("LINE ")[0].split())[:300]}
    return {"columns": [name[:60] for name in names], "rows": found}


if __name__ == "__main__":
    json.dump(run(**json.load(sys.stdin)), sys.stdout)
