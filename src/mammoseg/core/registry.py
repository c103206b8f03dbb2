"""Building an object from a registered name and keyword options, as a recipe specifies them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def build_from_registry[T](
    kind: str, factories: Mapping[str, Callable[..., T]], name: str, options: Mapping[str, Any]
) -> T:
    """Call a registered factory, or raise a `ValueError` that lists the valid names or options.

    Args:
        kind: What the factories build, such as "loss", for error messages.
        factories: The factories by name.
        name: The factory to call.
        options: Its keyword arguments.
    """
    if name not in factories:
        raise ValueError(f"unknown {kind} {name!r}; choose from {', '.join(factories)}")
    valid_options = [
        parameter.name
        for parameter in inspect.signature(factories[name]).parameters.values()
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    unknown_options = [repr(option) for option in options if option not in valid_options]
    if unknown_options:
        choices = f"choose from {', '.join(valid_options)}" if valid_options else "it takes none"
        raise ValueError(f"the {kind} {name!r} has no option {', '.join(unknown_options)}; {choices}")
    return factories[name](**options)


def require_min_integer(name: str, value: object, minimum: int) -> int:
    """Return `value`, or raise a `ValueError` unless it is an integer of at least `minimum`.

    Args:
        name: The parameter's name, for the error message.
        value: The argument to check.
        minimum: The smallest valid value.
    """
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")
    return value
