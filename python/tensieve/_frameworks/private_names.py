"""Looks up a framework's private names, which any of its releases may drop."""

import pkgutil
import warnings
from typing import Any


class PrivateNames:
    """A name that is missing never fails an import. Only the feature that needs it is lost."""

    def __init__(self, framework: str) -> None:
        self._framework = framework
        # Each name that has been asked for, and whether it was there.
        self.found: dict[str, bool] = {}

    def _look_up(self, path: str) -> Any:
        try:
            value = pkgutil.resolve_name(path)
        except (ImportError, AttributeError):
            value = None
        self.found[path] = value is not None
        return value

    def _lacks(self, path: str) -> str:
        return f"this version of {self._framework} lacks {path.replace(':', '.')}"

    def needed(self, path: str, feature: str) -> Any:
        """The function at `path`, or else one that raises."""

        def refuse(*arguments: object, **options: object) -> None:
            raise RuntimeError(f"Tensieve cannot offer {feature}: {self._lacks(path)}")

        value = self._look_up(path)
        return refuse if value is None else value

    def assumed(self, path: str, answer: object, consequence: str) -> Any:
        """The function at `path`, or else one that warns and gives the safe `answer`."""

        def assume(*arguments: object) -> object:
            warnings.warn(f"{self._lacks(path)}, so {consequence}", RuntimeWarning, stacklevel=1)
            return answer

        value = self._look_up(path)
        return assume if value is None else value

    def constant(self, path: str, otherwise: object = None) -> Any:
        """A value or class that only a function from `needed` or `assumed` is given."""
        value = self._look_up(path)
        return otherwise if value is None else value
