"""How a Program is called: its arguments as feeds, and a call that skips the method."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar, Unpack, cast

from graphc.errors import FeedError
from graphc.ir import Node, Placeholder, label
from graphc.runtime.request import Feeds, Settings
from graphc.runtime.runner import Runner
from graphc.runtime.sizes import Count

Method = TypeVar("Method", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    """The keywords that a Program shares with `run`."""

    seed: int | None
    n: Count
    batch_size: int | None
    out: Mapping[Any, Any] | None
    progress: bool | None
    check_finite: bool


class Caller:
    """The long way to call a Program. It has no reference to that, so both are freed at once."""

    def __init__(self, runner: Runner, order: tuple[Node, ...] | None) -> None:
        self._runner, self._is_ordered, self.inputs = runner, order is not None, order or ()

    def call(self, /, *arrays: Any, **options: Unpack[Options]) -> Any:
        """Checks the arguments, and runs."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(
                f"A Program takes no keyword {min(unknown)!r}: pass feeds in order or as one "
                "dict, and updates and backend to compile"
            )
        if options.keys() <= {"seed"}:
            return self._runner.quickly(self.feeds(arrays), options.get("seed"))
        return self._runner.run(self.feeds(arrays), Settings(**options))

    def feeds(self, values: Sequence[Any]) -> Feeds:
        """Arrays in the order of `inputs`, or one feed dict, as a feed dict."""
        # A zarr group has keys but is no Mapping, and a DataFrame has keys but is one array.
        if len(values) == 1 and hasattr(values[0], "keys") and not hasattr(values[0], "shape"):
            feeds: Feeds = values[0]
            return feeds
        if values and not self._is_ordered:
            raise FeedError(
                "This Program has several Placeholders and no order for them: "
                "call it with a feed dict, or pass inputs to compile"
            )
        # Those at the end may be left out if they have a value of their own.
        rest = self.inputs[len(values) :]
        if len(values) > len(self.inputs) or any(map(is_required, rest)):
            raise FeedError(
                f"This Program takes {len(self.inputs)} array{'s' * (len(self.inputs) != 1)} "
                f"({', '.join(map(label, self.inputs))}), but got {len(values)}"
            )
        return dict(zip(self.inputs, values))


def is_required(leaf: Node) -> bool:
    """Whether a run needs a feed for the leaf."""
    return isinstance(leaf, Placeholder) and leaf.default is None


def forwarded_to(attribute: str) -> Callable[[Method], Method]:
    """For a method that only calls an attribute: an instance then gives that attribute instead.

    A frame of Python takes longer than a small program does.
    """

    def forward(method: Method) -> Method:
        return cast(Method, _Forwarded(method, attribute))

    return forward


class _Forwarded(property):
    """On the class it is still the method, with its signature and its docstring."""

    def __init__(self, method: Callable[..., Any], attribute: str) -> None:
        super().__init__(operator.attrgetter(attribute))
        self._method = method
        functools.update_wrapper(self, method)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._method(*arguments, **keywords)
