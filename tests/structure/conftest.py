from tests.exact.conftest import compiled, mode

__all__ = ["compiled", "mode"]
