from . import callbacks as callbacks
from . import core as core
from . import data as data
from . import models as models
from . import posteriors as posteriors
from .api.discoveries import discover as discover
from .api.effects import attribute as attribute
from .api.effects import curve as curve
from .api.effects import pairs as pairs
from .api.importance import draw as draw
from .api.importance import explain as explain
from .api.importance import rate as rate
from .api.importance import rate_orders as rate_orders
from .questions.attributions.result import Attributions as Attributions
from .questions.curves.result import Curve as Curve
from .questions.discoveries.result import Discoveries as Discoveries
from .questions.importance.result import RateResult as RateResult
from .questions.pairs.result import Pairs as Pairs

__version__: str
