site_name: wavecnn
site_description: Restore medical images with wavelet convolutional networks
site_dir: build/site
use_directory_urls: false # The site can be opened from disk.

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "!^(build|call|compute_output_shape|from_config|get_config)$"]
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - installation.md
  - tutorial.md
  - choosing-a-model.md
  - How-to guides:
      - restore.md
      - reconstruct.md
      - simulate.md
      - training.md
      - evaluate.md
      - qa.md
      - export.md
      - scaling.md
      - privacy.md
      - layers.md
      - directional.md
      - ct.md
  - Models:
      - denoise: models/denoise.md
      - low-dose-ct: models/low-dose-ct.md
      - sparse-view: models/sparse-view.md
      - sparse-view-dc: models/sparse-view-dc.md
      - wavelet-residual-cnn: models/wavelet-residual-cnn.md
      - wt-dncnn: models/wt-dncnn.md
      - swt-cnn: models/swt-cnn.md
      - fuzzy-rnn: models/fuzzy-rnn.md
      - neural-dwt: models/neural-dwt.md
      - baselines.md
  - File formats:
      - formats.md
      - dicom.md
      - scans.md
      - pair-files.md
      - recipes.md
      - model-files.md
  - Reference:
      - commands.md
      - Python API:
          - wavecnn: api/wavecnn.md
          - wavecnn.io: api/io.md
          - wavecnn.datasets: api/datasets.md
          - wavecnn.models: api/models.md
          - wavecnn.presets: api/presets.md
          - wavecnn.baselines: api/baselines.md
          - wavecnn.training: api/training.md
          - wavecnn.evaluation: api/evaluation.md
          - wavecnn.layers: api/layers.md
          - wavecnn.recon: api/recon.md
      - benchmarks.md
      - glossary.md
      - Changelog: changelog.md
      - Credits: notice.md
