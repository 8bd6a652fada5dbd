"""Exact classification metrics on tables of any size, counted where the rows lie."""

import importlib


# The API is loaded on first use, so that `crosstally --help` imports no engine. Its types are in `__init__.pyi`.
def __getattr__(name):
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name in ("expr", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "__all__" or not name.startswith("_"):
        api = importlib.import_module(f"{__name__}.api")
        globals().update({public: getattr(api, public) for public in api.__all__}, __all__=api.__all__)
        if name == "__all__" or name in api.__all__:
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__():
    return [*__getattr__("__all__"), "expr", "plot"]
