"""The report files of `restore`, `evaluate` and `qa`."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from wavecnn.core.errors import require


def check_report_paths(
    paths: Sequence[Path | None],
    overwrite: bool,
    inputs: Iterable[Path | None],
    models: Iterable[str | None],
) -> None:
    """Refuse, before any work, report `paths` that collide, exist or would replace an input."""
    from wavecnn.io.output.atomic import check_output

    requested_paths = [path for path in paths if path]
    require(
        len({path.resolve() for path in requested_paths}) == len(requested_paths),
        f"reports need different files. Received: {', '.join(map(str, requested_paths))}",
    )
    model_files = [Path(model) for model in models if model and Path(model).is_file()]
    protected_paths = [*filter(None, inputs), *model_files]
    for path in requested_paths:
        check_output(path, overwrite, protected_paths)


def write_reports(
    reports: Iterable[tuple[Path | None, Callable[[], str]]], overwrite: bool
) -> None:
    """Write each requested path with the text of its function. A failure writes none of them."""
    from wavecnn.io.output.atomic import write_atomically

    with contextlib.ExitStack() as stack:
        for path, render_report in reports:
            if path:
                temporary_path = stack.enter_context(write_atomically(path, overwrite))
                temporary_path.write_text(render_report(), "utf-8")
