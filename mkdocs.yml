site_name: smoothjax
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Tour: index.md
  - Certify my model:
      - off-the-shelf.md
      - own-models.md
      - from-files.md
      - tasks.md
      - service.md
      - noise.md
      - guarantees.md
  - Train one:
      - training.md
      - results.md
      - bounds.md
  - Reproduce the paper:
      - paper.md
      - s2o.md
      - experiments.md
  - Look something up:
      - cli.md
      - data.md
      - tables.md
      - formats.md
      - migrating.md
      - scaling.md
      - performance.md
      - api.md
  - Contribute:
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
