import pytest

import nnkit
from nnkit import registry


def never():
    raise AssertionError("the factory was called")


def test_registering_listing_and_fetching_never_call_a_factory():
    with registry.isolated():
        registry.register("a", never)
        assert (len(registry), list(registry), "a" in registry, "b" in registry) == (1, ["a"], True, False)
        assert registry.factory("a") is never
        registry.deregister("a")
        assert not len(registry)


@pytest.mark.parametrize("pair", [(never, never), (never, nnkit.Backend), (lambda: 1, lambda: 2)])
def test_a_duplicate_id_is_an_error_unless_replace_is_set(pair):
    with registry.isolated():
        registry.register("a", pair[0])
        with pytest.raises(nnkit.Error, match='"a" is already registered'):
            registry.register("a", pair[1])
        assert registry.factory("a") is pair[0]
        registry.register("a", pair[1], replace=True)
        assert registry.factory("a") is pair[1]


@pytest.mark.parametrize("use", [registry.factory, registry.deregister])
def test_an_unknown_id_is_an_error_that_suggests_the_nearest(use):
    with pytest.raises(nnkit.Error, match='Did you mean "numpy"'):
        use("nunpy")


def test_an_instance_is_not_a_factory():
    with pytest.raises(nnkit.Error, match="not an instance"):
        registry.register("a", nnkit.Backend())


def test_isolated_nests_and_restores_the_old_registry_after_an_error():
    before = list(registry)
    with pytest.raises(KeyError), registry.isolated():
        registry.register("outer", never)
        with registry.isolated():
            assert not list(registry)
        assert list(registry) == ["outer"]
        raise KeyError
    assert list(registry) == before
    assert {"numba", "numpy", "opencl"} <= set(before)
