"""The stack's parameters, outputs and logical IDs, as entries for `settings`."""

import yaml

from tests.compatibility.settings import detail
from trimtab import assets


def template():
    """Every value is read as text, and tags such as !Ref are ignored."""
    return yaml.load(assets.find("template.yaml").read_text(), yaml.BaseLoader)


def surface(document):
    return {
        **{f"Parameters.{name}": _parameter(each) for name, each in document["Parameters"].items()},
        **{f"Outputs.{name}": "" for name in document["Outputs"]},
        **{f"Resources.{name}": detail({"is": each["Type"]}) for name, each in document["Resources"].items()},
    }


def _parameter(written):
    least, most = (float(written[key]) if key in written else None for key in ("MinValue", "MaxValue"))
    return detail(
        {
            "required": "Default" not in written,
            "is": written["Type"],
            "choices": written.get("AllowedValues"),
            "least": least,
            "most": most,
        }
    )
