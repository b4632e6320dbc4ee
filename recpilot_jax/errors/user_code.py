"""Errors that are raised in a user's own code, such as a reward or a network."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from recpilot_jax.errors import RecPilotError

_LIBRARIES = str(Path(__file__).parents[1]), str(Path(traceback.__file__).parent), "<frozen"


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Rewords any error in the block to name `what` (a custom reward, say) and the failing line."""
    try:
        yield
    except RecPilotError as error:
        raise RecPilotError(f"{what} cannot be used. {error}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            x
            for x in frames
            if not (x.filename.startswith(_LIBRARIES) or "-packages" in x.filename)
        ]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise RecPilotError(f"{what} failed with {cause}{where}") from error
