from tests.codegen.conftest import compiled, interpreted_unless_asked, mode

__all__ = ["compiled", "interpreted_unless_asked", "mode"]
