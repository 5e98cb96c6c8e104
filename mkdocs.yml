site_name: attn-research
site_description: Does this change to a Transformer matter?
use_directory_urls: false # so that the built site also opens from a folder
strict: true

theme:
  name: material
  font: false # the reader's own, and none from another host
  icon:
    logo: material/scale-balance
  palette:
    primary: white
  # With the contents in the left column, a laptop has room for a verdict's whole line.
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight, toc.integrate]
extra:
  generator: false
extra_css: [_site/style.css]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Experiments:
      - Comparing a change: compare.md
      - A part of your own: parts.md
      - Screening many ideas: screening.md
      - A trial of any program: programs.md
      - Sweeps: sweeps.md
      - The report: report.md
      - Your own text: data.md
      - Images, series and other arrays: arrays.md
      - TPUs, GPUs and clusters: scaling.md
  - Models:
      - Using a model: models.md
      - The layers in your own code: layers.md
  - Evidence:
      - The default scale: proxy.md
      - The paper's results: results.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Overview: reference/index.md
      - Trials:
          - The trial's rules: reference/trial.md
          - Files, metrics and verdicts: reference/report.md
          - Sweeps and the launcher: reference/launcher.md
          - Config: reference/config.md
          - Devices and storage: reference/devices.md
          - Stored formats: reference/formats.md
      - Parts and data:
          - Slots and built-in changes: reference/slots.md
          - The checks of a part: reference/checks.md
          - Metrics and tasks: reference/metrics.md
          - Reading text: reference/data.md
          - Reading arrays: reference/arrays.md
      - Models:
          - Decoding: reference/decoding.md
          - Fine-tuning: reference/fine-tuning.md
          - Exporting: reference/export.md
      - More evidence:
          - Calibration: reference/calibration.md
          - The default scale in detail: reference/proxy.md
          - The published effects: reference/published.md
          - Changes on the paper's block: reference/mini.md
          - Studies: reference/studies.md
          - More measurements: reference/measurements.md
      - API:
          - attn_research: reference/main.md
          - layers: reference/layers.md
          - parts: reference/parts.md
          - analysis: reference/analysis.md
          - testing: reference/testing.md
      - The project:
          - Contributing a part: reference/contributing.md
          - Architecture: reference/architecture.md

exclude_docs: |
  _site/*.py
  __pycache__/

validation: # `strict` makes each warning an error
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/_site/links.py]
watch: [README.md, attn_research]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as code hosts do

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # read the source, and never import JAX
            extensions: [docs/_site/flax_fields.py]
            filters: ["!^_(?!_call__)"]
            inherited_members: [__call__]
            line_length: 96
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_source: false
            docstring_section_style: list
            docstring_options:
              warn_unknown_params: false # tests/test_reference.py checks these
              warn_missing_types: false
