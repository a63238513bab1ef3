# `make docs` builds the site. tools/site_pages.py adds README.md, CHANGELOG.md, CONTRIBUTING.md, and the pages under api/ and source/.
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
  - Start:
      - install.md
      - first-steps.md
  - Run an existing model:
      - migration.md
      - mmcv1.md
      - openpcdet.md
      - pointcept.md
      - speedups.md
  - Write a new model:
      - camera.md
      - lidar.md
      - sparse.md
      - boxes.md
      - heads.md
      - occupancy.md
      - training.md
  - Deploy:
      - deployment.md
      - standard-onnx.md
      - cpp.md
  - Reference:
      - conventions.md
      - commands.md
      - formats.md
      - compat-reference.md
      - performance.md
      - changelog.md
  - API reference:
      - api/operators.md
      - api/driveops.md
      - api/driveops.nn.md
      - api/driveops.sparse.md
      - api/driveops.grad.md
      - api/driveops.data.md
      - api/driveops.onnx.md
      - api/driveops.compat.md
      - api/driveops.interop.md
      - api/driveops.memory.md
  - Internals:
      - architecture.md
      - contributing.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: ["tools/site_pages.py:DocstringStyle", "tools/site_pages.py:GradExports"]
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            preload_modules: [driveops_onnxruntime]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
