"""The settings, and where they come from."""

from lowtide.config.files import home, load, locate
from lowtide.config.schema import PRESETS, Config

__all__ = ["PRESETS", "Config", "home", "load", "locate"]
