"""The public functions: signatures, docstrings and call forms. No arithmetic."""

from crosstally.api import diagnosis, label_metrics, scores, storing, tables, warehouse
from crosstally.api.choosing import bins, join, period
from crosstally.api.comparing import compare
from crosstally.api.diagnosis import *  # noqa: F403
from crosstally.api.label_metrics import *  # noqa: F403
from crosstally.api.scores import *  # noqa: F403
from crosstally.api.storing import *  # noqa: F403
from crosstally.api.tables import *  # noqa: F403
from crosstally.api.tallies import Tally
from crosstally.api.verdict import Verdict
from crosstally.api.warehouse import *  # noqa: F403
from crosstally.errors import CrosstallyError, DatabaseError, MissingFileError, NoRowsError

__all__ = [
    "CrosstallyError",
    "DatabaseError",
    "MissingFileError",
    "NoRowsError",
    "Tally",
    "Verdict",
    "bins",
    "compare",
    "join",
    "period",
]
__all__ += label_metrics.__all__
__all__ += tables.__all__
__all__ += diagnosis.__all__
__all__ += scores.__all__
__all__ += storing.__all__
__all__ += warehouse.__all__
