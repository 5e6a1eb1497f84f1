from . import callbacks as callbacks
from . import core as core
from . import data as data
from . import models as models
from . import posteriors as posteriors
from .api import draw as draw
from .api import explain as explain
from .api import rate as rate
from .api import rate_orders as rate_orders
from .questions.importance.result import RateResult as RateResult

__version__: str
