"""The operators and methods of a node, for type checkers. `ops.operators` supplies them."""


class Operators:
    pass
