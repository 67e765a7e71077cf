"""Reports that read well at a prompt."""


class Text(str):
    """A string that shows as itself, without quotes or escapes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)
