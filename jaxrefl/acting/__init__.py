"""The actor, how it shows feedback and reads reflections, its memories, and its judges."""

from jaxrefl.acting import judges, memory, parsers, prompts
from jaxrefl.acting.actor import Actor
from jaxrefl.acting.endpoints import Endpoint

__all__ = ["Actor", "Endpoint", "judges", "memory", "parsers", "prompts"]
