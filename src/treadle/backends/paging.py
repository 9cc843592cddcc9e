"""What a back end provides for steering the pages of managed memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from treadle.backends.interface import Queue, View
    from treadle.backends.memory import Location

Advice: TypeAlias = Literal["read_mostly", "preferred_location", "accessed_by"]


class Paging(ABC):
    """Each view is adjacent bytes of managed memory, and may be empty.

    A location may also be "host_numa_current". A question is about all the pages of a view.
    """

    @abstractmethod
    def prefetch(self, queue: Queue, pages: View, location: Location) -> None:
        """Queue a move of the pages."""

    @abstractmethod
    def discard(self, queue: Queue, views: Sequence[View]) -> None:
        """Queue the loss of the views' contents, and of no other bytes."""

    @abstractmethod
    def advise(
        self, pages: View, advice: Advice, is_on: bool, location: Location | None = None
    ) -> None:
        """Give a piece of advice, or withdraw it."""

    @abstractmethod
    def withdraw_advice_with(self, allocation: View) -> None:
        """Undo all later advice when this array is dropped, since a pool will reuse its pages."""

    @abstractmethod
    def is_read_mostly(self, pages: View) -> bool:
        """Whether each reader gets a copy."""

    @abstractmethod
    def location(
        self, pages: View, which: Literal["preferred", "last_prefetch"]
    ) -> Location | None:
        """The place that was last named for the pages, if it is the same for all."""

    @abstractmethod
    def accessors(self, pages: View) -> list[Location]:
        """The places that keep a mapping of the pages, wherever those lie."""
