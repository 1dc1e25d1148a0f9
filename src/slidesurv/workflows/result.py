"""What every verb returns."""

from abc import ABC, abstractmethod


class Result(ABC):
    @abstractmethod
    def summary(self) -> str:
        """The text that the command prints."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A notebook shows this in place of pages of tables."""
        return {"text/plain": self.summary()}
