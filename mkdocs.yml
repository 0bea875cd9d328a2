site_name: robomix
site_description: Train robot policies on a mixture of datasets

# The site loads nothing from other hosts, and its pages also open straight from the disk.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [assets/tables.css]

hooks: [docgen/mkdocs_hooks.py]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

# `make docs` builds with --strict, which turns these warnings into errors.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - start/install.md
      - start/tutorial.md
  - Guides:
      - guides/fine-tune-and-deploy.md
      - guides/combine-robots.md
      - guides/end-effector.md
      - guides/open-x.md
      - guides/robot-logs.md
      - guides/check-and-clean.md
      - guides/explore.md
      - guides/choose-weights.md
      - guides/add-data.md
      - guides/corrections.md
      - guides/train-a-world-model.md
      - guides/fast-video.md
      - guides/scale-out.md
      - guides/write-a-source.md
      - guides/write-a-transform.md
      - guides/pusht.md
  - Concepts:
      - concepts/mixtures.md
      - concepts/recipes.md
      - concepts/split.md
      - concepts/filters.md
      - concepts/signals.md
      - concepts/features.md
      - concepts/language.md
      - concepts/action-spaces.md
      - concepts/checks.md
      - concepts/bundles.md
      - concepts/tokenizer.md
      - concepts/stream.md
      - concepts/images.md
      - concepts/validation.md
  - Formats:
      - formats/index.md
      - formats/lerobot.md
      - formats/rlds.md
      - formats/hdf5.md
      - formats/zarr.md
      - formats/bags.md
      - formats/vqa.md
      - formats/hub.md
      - formats/buckets.md
  - Trainers:
      - trainers/index.md
      - trainers/lerobot.md
      - trainers/lerobot-policies.md
      - trainers/lerobot-embodiments.md
      - trainers/reward-models.md
      - trainers/openpi.md
      - trainers/opentau.md
      - trainers/built-in.md
      - trainers/serving.md
      - trainers/rollouts.md
      - trainers/merge.md
      - trainers/exports.md
  - Reference:
      - reference/commands.md
      - reference/mixture-fields.md
      - reference/transforms.md
      - reference/recipes.md
      - reference/training-settings.md
      - reference/findings.md
      - reference/python-api.md
      - reference/glossary.md
  - Project:
      - project/architecture.md
      - project/contributing.md
      - project/benchmarks.md
      - project/studies.md
      - project/compatibility.md
      - project/changelog.md
