import pytest

pytest.register_assert_rewrite("tests.gaussian.dense")
