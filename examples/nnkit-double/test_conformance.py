import pytest

from nnkit.testing import GROUPS, check_backend


@pytest.mark.parametrize("group", GROUPS)
def test_the_backend_conforms(group):
    check_backend("double", group).assert_passed()
