"""The classes and constants that notebooks use from radical.analytics, radical.utils and radical.pilot.

A notebook replaces its imports with `import corehours.radical as ra` and `ru = rp = ra`. The public names and their
parameters are those of radical.analytics.
"""

from corehours.radical import constants as states
from corehours.radical import constants as utils
from corehours.radical.constants import *  # noqa: F403
from corehours.radical.entity import Entity
from corehours.radical.session import Experiment, Session

__all__ = ["Entity", "Experiment", "Session", "states", "utils"]
