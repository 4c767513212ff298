"""The ops' signatures, against every version of ONNX's own schemas from opset 7 on."""

import inspect

import onnx
import pytest

import nnkit.frontends.onnx.ops  # noqa: F401
from nnkit.frontends.onnx.table import find

SCHEMAS = {
    (schema.name, schema.since_version): schema
    for name in {each.name for each in onnx.defs.get_all_schemas_with_history() if each.domain == ""}
    for version in range(7, onnx.defs.onnx_opset_version() + 1)
    if onnx.defs.has(name, version) and not (schema := onnx.defs.get_schema(name, version)).deprecated
}

OTHER_DEFAULTS = {
    ("GridSample", "mode"),  # "bilinear" is the older name of "linear"
    ("Clip", "min"),  # an absent bound leaves infinities alone, as it does in onnx.reference
    ("Clip", "max"),
}


@pytest.mark.parametrize(("name", "since"), sorted(SCHEMAS))
def test_an_op_takes_every_input_and_attribute_with_the_standard_default(name, since):
    schema, function = SCHEMAS[name, since], find("", name, max(since, 7))
    if function is None:
        assert schema.has_function or schema.has_context_dependent_function
        return
    parameters = inspect.signature(function).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    inputs = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) - 1
    assert inputs >= len(schema.inputs) or inspect.Parameter.VAR_POSITIONAL in kinds
    for key, attribute in schema.attributes.items():
        if key not in parameters:
            assert inspect.Parameter.VAR_KEYWORD in kinds, key
        elif attribute.default_value.type and (name, key) not in OTHER_DEFAULTS:
            default = onnx.helper.get_attribute_value(attribute.default_value)
            expected = default.decode() if isinstance(default, bytes) else default
            expected = pytest.approx(expected, rel=1e-6, abs=0) if isinstance(default, float | list) else expected
            assert parameters[key].default == expected, key
