"""``web`` and its result."""

from otxgraph.browser.results import Web as Web
from otxgraph.browser.run import web as web
