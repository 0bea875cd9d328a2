"""The mixture file: reading it, resolving `$ref`, and checking it against the schema."""

from robomix.mixture.config import transforms as transform_options
from robomix.mixture.config.applied_recipe import RecipeRecord
from robomix.mixture.config.document import (
    DATASET_SUFFIXES,
    PATH_KEYS,
    SCHEMA_KEY,
    WrittenPath,
    read_document,
    ready_mixtures,
)
from robomix.mixture.config.features import BUILT_IN_FEATURES, FeatureConfig
from robomix.mixture.config.filters import Condition, EpisodeTrim, Keep, SkipIdle, Trim
from robomix.mixture.config.groups import GroupConfig
from robomix.mixture.config.joins import JoinConfig
from robomix.mixture.config.json_schema import SCHEMA_FILE, save_schema, schema_text
from robomix.mixture.config.load import (
    MixtureSource,
    load_mixture,
    out_of_train_config,
    parse_mixture,
)
from robomix.mixture.config.names import base_name, entry_names, source_name
from robomix.mixture.config.prompt_template import PromptTemplate, TemplateColumn
from robomix.mixture.config.python_code import PythonCode
from robomix.mixture.config.recipes import (
    About,
    Recognize,
    built_in_recipe,
    built_in_recipes,
    extended_fields,
    refuse_repeated_transforms,
    with_recorded_recipe,
)
from robomix.mixture.config.schema import (
    CAMERA_ROLE,
    INDEX_FIELDS,
    OPENTAU_LAUNCH_FIELDS,
    DatasetEdits,
    EntryConfig,
    EpisodeId,
    MixtureConfig,
    PowerWeights,
    Weights,
    is_source,
)
from robomix.mixture.config.section import Folded, Listed, Number, Section, as_written, parse
from robomix.mixture.config.shorthand import written_out_with_origins
from robomix.mixture.config.syntax import document_text, read_values
from robomix.mixture.config.transforms import BuiltIn, TransformConfig

__all__ = [
    "BUILT_IN_FEATURES",
    "CAMERA_ROLE",
    "DATASET_SUFFIXES",
    "INDEX_FIELDS",
    "OPENTAU_LAUNCH_FIELDS",
    "PATH_KEYS",
    "SCHEMA_FILE",
    "SCHEMA_KEY",
    "About",
    "BuiltIn",
    "Condition",
    "DatasetEdits",
    "EntryConfig",
    "EpisodeId",
    "EpisodeTrim",
    "FeatureConfig",
    "Folded",
    "GroupConfig",
    "JoinConfig",
    "Keep",
    "Listed",
    "MixtureConfig",
    "MixtureSource",
    "Number",
    "PowerWeights",
    "PromptTemplate",
    "PythonCode",
    "RecipeRecord",
    "Recognize",
    "Section",
    "SkipIdle",
    "TemplateColumn",
    "TransformConfig",
    "Trim",
    "Weights",
    "WrittenPath",
    "as_written",
    "base_name",
    "built_in_recipe",
    "built_in_recipes",
    "document_text",
    "entry_names",
    "extended_fields",
    "is_source",
    "load_mixture",
    "out_of_train_config",
    "parse",
    "parse_mixture",
    "read_document",
    "read_values",
    "ready_mixtures",
    "refuse_repeated_transforms",
    "save_schema",
    "schema_text",
    "source_name",
    "transform_options",
    "with_recorded_recipe",
    "written_out_with_origins",
]
