"""JSON Schemas of the config models: a plain one for the manual's tables, and one for editors.

Pydantic describes the values that a model holds. A file may be written more freely, so the schema
for editors adds each shorthand that loading accepts. It checks keys, types and ranges. Rules that
connect several fields are left to loading.
"""

import json
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from docgen.docstrings import field_docstrings
from robomix.base.errors import KINDS
from robomix.media.augment import ImageTransforms
from robomix.mixture.config import OPENTAU_LAUNCH_FIELDS, BuiltIn, MixtureConfig, PythonCode
from robomix.mixture.config.json_schema import SCHEMA_TITLE
from robomix.mixture.config.schema import UNUSED
from robomix.mixture.config.shorthand import NAME_ONE_DATASET

Schema = dict[str, Any]

# The YAML dialect reads `1e-4` and `010` as text, and any number may be in quotes.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^\s*[-+]?[0-9_.]+([eE][-+]?[0-9]+)?\s*$"}
_SWITCH_WORDS = ["true", "false", "yes", "no", "on", "off"]


def opentau_description(field: str) -> str:
    """The description of a field that is accepted only so that OpenTau's configs load."""
    if field in OPENTAU_LAUNCH_FIELDS:
        return "Only `robomix launch opentau` reads this."
    if field in UNUSED:
        return "Accepted, and listed once in a warning as unused."
    return "Accepted only at OpenTau's default value, as its saved train configs have it."


class _Plain(GenerateJsonSchema):
    """Adds the fields' docstrings, and describes what pydantic cannot."""

    def model_schema(self, schema: Any) -> Schema:
        result = super().model_schema(schema)
        docstrings = field_docstrings(schema["cls"])
        if schema["cls"] is BuiltIn:
            result["maxProperties"] = 1
            docstrings = {
                name: " ".join(get_args(field.annotation)[0].__doc__.split())
                for name, field in BuiltIn.model_fields.items()
            }
        for name, field in result["properties"].items():
            field["description"] = docstrings.get(name) or opentau_description(name)
        return result | {"additionalProperties": False}

    def typed_dict_schema(self, schema: Any) -> Schema:
        return super().typed_dict_schema(schema) | {"additionalProperties": False}

    def function_plain_schema(self, schema: Any) -> Schema:
        # A `WrittenPath`.
        return {"type": "string"}

    def tagged_union_schema(self, schema: Any) -> Schema:
        return {"anyOf": [self.generate_inner(choice) for choice in schema["choices"].values()]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ForEditors(_Plain):
    def function_before_schema(self, schema: Any) -> Schema:
        inner = self.generate_inner(schema["schema"])
        validator = schema["function"]["function"].__name__
        # A validator that is not listed here fails the build until its forms are described.
        return _SHORTHANDS[validator](inner)

    def function_after_schema(self, schema: Any) -> Schema:
        if schema["function"]["function"].__name__ == "_acceptable":
            return {"enum": [name for name, kind in KINDS.items() if kind.is_acceptable]}
        return super().function_after_schema(schema)

    def tuple_schema(self, schema: Any) -> Schema:
        # Draft 7, which editors support best, has no `prefixItems`.
        result = super().tuple_schema(schema)
        result["items"] = result.pop("prefixItems")[0]
        return result

    def int_schema(self, schema: Any) -> Schema:
        return _any_of(super().int_schema(schema), _NUMBER_AS_TEXT)

    def float_schema(self, schema: Any) -> Schema:
        return _any_of(super().float_schema(schema), _NUMBER_AS_TEXT)

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def bool_schema(self, schema: Any) -> Schema:
        return _any_of({"type": "boolean"}, _in_any_case(_SWITCH_WORDS))

    def dict_schema(self, schema: Any) -> Schema:
        values = self.generate_inner(schema["values_schema"]) if "values_schema" in schema else {}
        return {"type": "object", "additionalProperties": values}


def _any_of(*schemas: Schema) -> Schema:
    options = [option for schema in schemas for option in schema.get("anyOf", [schema])]
    return {"anyOf": [option for n, option in enumerate(options) if option not in options[:n]]}


def _in_any_case(words: list[str]) -> Schema:
    spelled = (
        "".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word.lower()) for word in words
    )
    return {"type": "string", "pattern": rf"^\s*({'|'.join(spelled)})\s*$"}


def _offsets(listed: Schema) -> Schema:
    one = _any_of(listed["items"], _in_any_case(["last"]))
    bounds = dict.fromkeys(("from", "to", "step"), _any_of({"type": "integer"}, _NUMBER_AS_TEXT))
    as_range = {"type": "object", "properties": bounds, "additionalProperties": False}
    return _any_of(listed | {"items": one}, one, as_range)


def _columns(as_map: Schema) -> Schema:
    return _any_of(as_map, {"type": ["string", "array"], "items": {"type": "string"}})


# For each validator that runs before pydantic's: from the schema of its result to that of its input.
_SHORTHANDS = {
    "_listed": lambda inner: _any_of(inner, inner["items"]),
    "_folded": lambda inner: _any_of(inner, _in_any_case(inner.get("enum") or [inner["const"]])),
    "_listed_offsets": _offsets,
    "named_after_columns": _columns,
    "_as_list": lambda inner: _any_of(inner, inner["items"]),
    "_from_a_path": lambda inner: _any_of(inner, {"type": "string"}),
    "_normalization": lambda inner: _any_of(inner, {"const": False}),
    "_as_condition": lambda inner: _any_of(
        inner, {"type": ["string", "number", "boolean", "array"]}
    ),
    "switched": lambda inner: _any_of(inner, {"type": "boolean"}, _in_any_case(_SWITCH_WORDS)),
    **dict.fromkeys(
        (
            "_as_typed",
            "_has_text_for_inference",
            "_index_or_name",
            "_id_or_tag",
            "_known_keys_only",
            "_not_a_bare_path",
            "_known_transform",
            "_not_a_flag",
            "_not_a_list",
            "_not_blank",
            "_stage_keys_only",
            "_stripped",
        ),
        lambda inner: inner,
    ),
}


def plain_schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema(schema_generator=_Plain)


def mixture_schema_text() -> str:
    definitions = {}
    for model in (MixtureConfig, ImageTransforms):
        schema = model.model_json_schema(
            schema_generator=_ForEditors, ref_template="#/definitions/{model}"
        )
        definitions |= schema.pop("$defs") | {model.__name__: schema}

    # These three fields are checked after the models are, so the models leave them open.
    mixture = definitions["MixtureConfig"]["properties"]
    entry = definitions["EntryConfig"]["properties"]
    null = {"type": "null"}
    entry["source"]["anyOf"] = [_reference(PythonCode.__name__), null]
    entry["image_transforms"]["anyOf"] = [_reference(ImageTransforms.__name__), null]
    mixture["defaults"]["anyOf"] = [_reference("Defaults"), null]
    definitions["Defaults"] = {
        "allOf": [_reference("EntryConfig")],
        "propertyNames": {"not": {"enum": list(NAME_ONE_DATASET)}},
    }
    del entry["dataset"]
    mixture["$schema"] = {"type": "string", "description": "Where editors find this schema."}

    definitions = {name: _with_includes(schema) for name, schema in definitions.items()}
    definitions["Include"] = {
        "description": "Replaced by the contents of this file.",
        "type": "object",
        "properties": {"$ref": {"type": "string"}},
        "required": ["$ref"],
        "additionalProperties": False,
    }
    document = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": SCHEMA_TITLE,
        # An OpenTau train config holds the mixture under one of its keys.
        "if": {"required": ["dataset_mixture"]},
        "then": {"properties": {"dataset_mixture": _reference("MixtureConfig")}},
        "else": {
            "allOf": [_reference("MixtureConfig")],
            "anyOf": [{"required": ["datasets"]}, {"required": ["$ref"]}],
        },
        "definitions": definitions,
    }
    return json.dumps(document, indent=1) + "\n"


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _with_includes(schema: Schema) -> Schema:
    """Allow `$ref` as a key of every object, and instead of every list."""
    result = {key: value for key, value in schema.items() if key not in ("required", "title")}
    for key in ("items", "additionalProperties"):
        if isinstance(result.get(key), dict):
            result[key] = _with_includes(result[key])
    if "anyOf" in result:
        result["anyOf"] = _any_of(*map(_with_includes, result["anyOf"]))["anyOf"]
    if result.get("type") == "object":
        # No key is required, because an included file or the defaults may supply it.
        fields = {
            name: _with_includes(field) for name, field in result.get("properties", {}).items()
        }
        result["properties"] = fields | {"$ref": {"type": "string"}}
    if result.get("type") == "array":
        notes = {key: result.pop(key) for key in ("description", "default") if key in result}
        return notes | _any_of(result, _reference("Include"))
    return result
