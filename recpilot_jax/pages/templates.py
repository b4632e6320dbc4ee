"""The package's pages of figures, which share `style.html.jinja` and `chart.html.jinja`."""

from typing import Any

import jinja2


def render(template: str, **names: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("recpilot_jax", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template).render(**names)
