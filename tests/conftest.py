import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import warehouses
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
# The installed command is beside the interpreter, whether or not its environment is activated.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["MPLBACKEND"] = "Agg"
os.environ.pop("CROSSTALLY_DB", None)

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1500, derandomize=False)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real():
    """The folder of real prediction tables, which are not part of the project."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real tables are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def digits():
    return pl.read_csv(ROOT / "examples" / "digits.csv")


@pytest.fixture(params=[None, "polars", "duckdb"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def opened():
    """Each warehouse, started when it is first asked for."""
    started = {}

    def warehouse(name):
        if name not in started:
            started[name] = warehouses.KINDS[name]()
        return started[name]

    yield warehouse
    for each in started.values():
        each.close()


@pytest.fixture(params=list(warehouses.KINDS))
def warehouse(request, opened):
    return opened(request.param)


@pytest.fixture
def run(tmp_path):
    """The installed command, in a scratch folder."""

    def command(*arguments, status=0, under=(), **options):
        done = subprocess.run(
            [*under, "crosstally", *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True, **options
        )
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stderr
        return done

    return command
