# `make docs` builds the site. tools/site_pages.py adds README.md as index.md, the changelog, and the pages under api/ and source/.
site_name: driveops
site_dir: build/site
use_directory_urls: false # so that it can be read without a server
strict: true
theme:
  name: readthedocs
hooks: [tools/site_pages.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

nav:
  - Home: index.md
  - Manual:
      - operators.md
      - camera.md
      - boxes.md
      - points.md
      - sparse.md
      - cuda.md
      - demo.md
      - performance.md
      - migration.md
      - deployment.md
      - distributed.md
      - architecture.md
      - changelog.md
  - API reference:
      - api/driveops.md
      - api/driveops.nn.md
      - api/driveops.sparse.md
      - api/driveops.data.md
      - api/driveops.onnx.md
      - api/driveops.compat.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: ["tools/site_pages.py:DocstringStyle"]
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
