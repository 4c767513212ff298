"""How a result shows itself. Its views are in `nnkit.views.static`, which is imported only when someone looks."""

from typing import Any


class Shown:
    """Gives a class a static form, which a saved notebook keeps: HTML, plus plain text."""

    __slots__ = ()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        from nnkit.views.static import mimebundle

        return mimebundle(self)

    def __repr__(self) -> str:
        from nnkit.views.static import view

        return str(view(self))


class Tabular(Shown):
    """A result that is a table."""

    __slots__ = ()

    def to_records(self) -> list[dict[str, Any]]:
        """A dict of plain Python values for each row."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """The records as a `pandas.DataFrame`."""
        try:
            import pandas
        except ImportError:
            from nnkit.errors import Error

            raise Error("to_pandas needs pandas: `pip install pandas`, or use to_records") from None
        return pandas.DataFrame.from_records(self.to_records())
