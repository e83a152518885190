"""Default sections skip validation, so each must be what validation would give."""

from trimtab.model.config.fleet import Fleet, ScaleDown, ScaleUp
from trimtab.model.config.section import Section


def test_a_default_section_equals_a_validated_one():
    defaults = [field.default for field in Fleet.model_fields.values() if isinstance(field.default, Section)]
    assert defaults
    for default in (*defaults, *ScaleUp().limits, *ScaleDown().limits):
        validated = type(default).model_validate(default.model_dump(exclude_unset=True))
        assert validated.model_dump_json() == default.model_dump_json()
