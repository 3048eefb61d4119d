site_name: paramkit
theme: readthedocs
markdown_extensions: [tables, fenced_code]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            merge_init_into_class: true
            show_if_no_docstring: true
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - Using it:
      - rules.md
      - loading.md
      - porting.md
      - lazy.md
      - saving.md
      - trees.md
      - sharding.md
      - attributes.md
      - converting.md
      - command-line.md
  - Reference:
      - errors.md
      - layers.md
      - initial-values.md
      - formats.md
      - file-format.md
      - sharded-format.md
      - support.md
      - performance.md
      - api.md
  - Extending it:
      - backends.md
      - architecture.md
