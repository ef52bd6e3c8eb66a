"""Rendering of self-contained HTML pages."""

import base64

import jinja2
from matplotlib.figure import Figure

from wavecnn.core.version import VERSION
from wavecnn.evaluation.figures import encode_png


def render_page(template_name: str, title: str, **variables: object) -> str:
    """Render a template of this package, escaping all text and embedding figures as PNG.

    Args:
        template_name: The file name of the template.
        title: The title of the page.
        **variables: The template's variables.

    Returns:
        An HTML document that references no other file.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64_png"] = _encode_base64_png
    return environment.get_template(template_name).render(title=title, version=VERSION, **variables)


def _encode_base64_png(figure: Figure) -> str:
    return base64.b64encode(encode_png(figure)).decode()
