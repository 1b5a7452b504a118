site_name: smoothjax
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Tour: index.md
  - Using it:
      - own-models.md
      - from-files.md
      - noise.md
      - guarantees.md
      - training.md
      - data.md
      - cli.md
      - formats.md
      - migrating.md
      - scaling.md
  - Theory and results:
      - paper.md
      - bounds.md
      - results.md
      - s2o.md
      - experiments.md
      - performance.md
  - Reference:
      - api.md
      - architecture.md
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences # It reads the titles of code blocks.
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
