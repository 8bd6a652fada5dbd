"""Exact classification metrics on tables of any size, counted where the rows lie."""

import importlib
from importlib.util import find_spec


# The API is loaded on first use, so that `crosstally --help` imports no engine. Its types are in `__init__.pyi`.
def __getattr__(name):
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name in ("expr", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    # `from crosstally import errors` asks here before it imports the module.
    if name == "__all__" or (name.isidentifier() and not name.startswith("_") and not find_spec(f"{__name__}.{name}")):
        api = importlib.import_module(f"{__name__}.api")
        globals().update({public: getattr(api, public) for public in api.__all__}, __all__=api.__all__)
        if name == "__all__" or name in api.__all__:
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__():
    return [*__getattr__("__all__"), "expr", "plot"]
