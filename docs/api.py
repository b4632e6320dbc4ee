"""Writes docs/api.md from the docstrings of the public calls. Run it as `python docs/api.py`.

It parses the source and imports none of it, so it needs no dependencies.
"""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/api.md"
MODULES = ["recpilot_jax", "recpilot_jax.networks", "recpilot_jax.objectives"]
"""The modules whose `__all__` is documented."""
RELATED = {
    "What the calls return": {
        "recpilot_jax.run.fit": ["FittedRun"],
        "recpilot_jax.model.recommender": ["Recommender"],
    },
    "Shared keywords": {
        "recpilot_jax.model.api_types": [
            "ListKeywords",
            "ItemKeywords",
            "ContextKeywords",
            "ExampleKeywords",
        ],
        "recpilot_jax.data.reading.options": ["ReadKeywords", "DataKeywords"],
    },
    "Argument types": {
        "recpilot_jax.model.api_types": ["TableSource", "DataFrameLike", "Id", "ItemIds", "Event"],
    },
}
"""Further sections, for names that users meet through those calls but do not import."""
INTERNAL = {
    "Dropout": ["some"],
    "Head": ["table", "table_open", "shards", "barred", "without", "gathered"],
    "Network": ["decoder_weights", "for_seen_features", "table"],
    "PolicySpec": ["attribute_values", "own_network", "shapes", "bind"],
    "Traits": ["packed", "rare_items", "paths", "direction", "empty_history"],
}
"""The members of public classes that only the package itself uses, and that may change."""
INTRODUCTION = """\
<!-- Made by docs/api.py. Edit the docstrings, and run that script again. -->
# Python API

```python
run = recpilot_jax.fit(log, "runs/first", columns={"user": "customer_id"})
print(run.results["leads"]["ndcg@10"])
print(run.final.top_items(log, k=3))
```

Two calls in one process share no settings. [The notebook](../examples/quickstart.ipynb) is a \
worked example."""


@functools.cache
def statements(module: str) -> list[ast.stmt]:
    path = ROOT / module.replace(".", "/")
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(source.read_text(encoding="utf-8")).body


def definitions(body: list[ast.stmt]) -> dict[str, tuple[ast.stmt, str]]:
    """Maps each name that a module or class defines to its last definition and its docstring."""
    found: dict[str, tuple[ast.stmt, str]] = {}
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            is_text = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            found[name] = node, after.value.value if is_text else ""
    return found


def find(module: str, name: str) -> tuple[str, ast.stmt, str]:
    """Follows imports to a name's defining module, and returns it with the node and docstring."""
    if name in (own := definitions(statements(module))):
        return module, *own[name]
    for node in statements(module):
        for alias in node.names if isinstance(node, ast.ImportFrom) else []:
            if (alias.asname or alias.name) == name:
                return find(node.module, alias.name)
    raise LookupError(f"{module} neither defines nor imports {name}.")


def one_line(text: str) -> str:
    return " ".join(text.split())


def parse(docstring: str) -> tuple[list[str], dict[str, str]]:
    """Splits a Google-style docstring into its paragraphs and its described names."""
    paragraphs, described = [], {}
    for block in filter(None, docstring.strip().split("\n\n")):
        title, _, rest = block.partition(":\n")
        if title in ("Args", "Attributes"):
            parts = re.split(r"^    \*{0,2}(\w+): ", rest, flags=re.MULTILINE)[1:]
            described |= dict(zip(parts[::2], map(one_line, parts[1::2]), strict=True))
        else:
            paragraphs.append(one_line(block))
    return paragraphs, described


def parameters(function: ast.FunctionDef) -> list[ast.arg]:
    given = function.args
    listed = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [one for one in listed if one and one.arg not in ("self", "cls")]


def signature(module: str, function: ast.FunctionDef) -> str:
    """Returns the parameters with their defaults, and without their types."""
    given = ast.parse(ast.unparse(function)).body[0].args
    for node in ast.walk(given):
        if isinstance(node, ast.arg):
            node.annotation = None
    for defaults in (given.defaults, given.kw_defaults):
        for place, default in enumerate(defaults):
            if isinstance(default, ast.Name) and default.id.isupper():
                defaults[place] = find(module, default.id)[1].value
    return re.sub(r"^(self|cls)(, )?", "", ast.unparse(given)).replace("'", '"')


class Reference:
    """Renders names as Markdown, and describes a parameter that several calls share only once."""

    def __init__(self) -> None:
        self.undescribed: list[str] = []
        self._first_call: dict[tuple[str, str], str] = {}

    def page(self) -> str:
        sections = {
            f"`{module}`": {module: ast.literal_eval(find(module, "__all__")[1].value)}
            for module in MODULES
        }
        blocks = [INTRODUCTION]
        for title, modules in (sections | RELATED).items():
            blocks.append(f"## {title}")
            for module, names in modules.items():
                for name in names:
                    blocks += self._entry(name, *find(module, name))
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _entry(self, name: str, module: str, node: ast.stmt, docstring: str) -> Iterator[str]:
        paragraphs, described = parse(docstring)
        yield f"### `{name}`"
        if isinstance(node, ast.FunctionDef):
            yield f"`{node.name}({signature(module, node)})`"
            yield from (text for text in paragraphs if not text.startswith("Returns:"))
            yield "\n".join(self._parameters(name, node, described))
            yield from (text for text in paragraphs if text.startswith("Returns:"))
            return
        yield from paragraphs
        bases = map(ast.unparse, getattr(node, "bases", []))
        if groups := [f"`{base}`" for base in bases if base.endswith("Keywords")]:
            yield f"It includes {' and '.join(groups)}."
        methods = {}
        members = definitions(node.body) if isinstance(node, ast.ClassDef) else {}
        for member, (own, text) in members.items():
            if (
                not text
                or member in INTERNAL.get(name, ())
                or (member.startswith("_") and member != "__call__")
            ):
                continue
            is_function = isinstance(own, ast.FunctionDef)
            if is_function and "property" not in str([*map(ast.unparse, own.decorator_list)]):
                methods[f"{name}.{member}"] = module, own, text
            else:
                described[member] = one_line(text)
        yield "\n".join(f"- `{member}`: {text}" for member, text in described.items())
        for method, definition in methods.items():
            yield from self._entry(method, *definition)

    def _parameters(
        self, call: str, function: ast.FunctionDef, described: dict[str, str]
    ) -> Iterator[str]:
        shared: dict[str, list[str]] = {}
        for parameter in parameters(function):
            name, text = parameter.arg, described.get(parameter.arg, "")
            if not text:
                self.undescribed.append(f"{call}({name})")
            elif (first := self._first_call.setdefault((name, text), call)) == call:
                yield f"- `{name}`: {text}"
            else:
                shared.setdefault(first, []).append(f"`{name}`")
        for first, names in shared.items():
            yield f"- {', '.join(names)}: As for [`{first}`](#{first.lower().replace('.', '')})."


if __name__ == "__main__":
    PAGE.write_text(Reference().page(), encoding="utf-8")
