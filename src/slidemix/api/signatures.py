"""Showing a command's settings to `help` and to a notebook, which do not read `Unpack`."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from slidemix.settings import default_of, options_of

Command = TypeVar("Command", bound=Callable[..., Any])


def with_settings(command: Command) -> Command:
    signature = inspect.signature(command)
    *own, rest = signature.parameters.values()
    types = rest.annotation.__args__[0].__annotations__
    settings = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default_of(name, field), annotation=types.get(name, Any)
        )
        for name, field, _ in options_of(command.__name__)
    ]
    command.__signature__ = signature.replace(parameters=own + settings)  # type: ignore[attr-defined]
    return command
