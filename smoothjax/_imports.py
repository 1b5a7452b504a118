"""A user's own code, named as `module:name`."""

import importlib
import os
import re
import sys
from typing import Any


def is_name(text: object) -> bool:
    """Whether `text` has the form `module:name`."""
    return isinstance(text, str) and bool(re.fullmatch(r"[\w.]+:\w+", text))


def load(name: str) -> Any:
    """What `module:name` stands for. The module may be in the working directory."""
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"Cannot import {name}: {error}.") from error


def name_of(value: Any) -> str:
    """The `module:name` of a function or a class, or of an object's class."""
    named = value if hasattr(value, "__name__") else type(value)
    return f"{named.__module__}:{named.__name__}"
