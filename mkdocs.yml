site_name: sb3-gauss
site_description: Continuous-control policies and algorithms for Stable-Baselines3

nav:
  - Home: index.md # made from README.md by tools/mkdocs_hooks.py
  - Getting started:
      - installing.md
      - from_sb3.md
      - isaac_lab.md
      - guide.md
      - limits.md
  - On-policy:
      - ppo.md
      - policy.md
      - distributions.md
  - Off-policy:
      - off_policy.md
      - algorithms/sac.md
      - algorithms/mpo.md
      - algorithms/virel.md
      - algorithms/td3.md
      - algorithms/std3.md
      - algorithms/d2td3.md
      - algorithms/nastd3.md
  - Training and deploying:
      - zoo.md
      - imitation.md
      - batched.md
      - not_learning.md
      - comparing.md
      - deploying.md
  - Other tools:
      - wrappers.md
      - opponent.md
      - wishart.md
  - Measurements:
      - results.md
      - speed.md
  - Reference:
      - api.md
      - formats.md
      - architecture.md

# A strict build fails on each of these.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # so that the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

hooks: [tools/mkdocs_hooks.py]
watch: [README.md, sb3_gauss]

plugins:
  - search:
      separator: '[\s\-,.:=/()\[\]"]+' # so that a name is also found inside code, as in policy.set_std(0.3)
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [tools/griffe_extension.py]
            docstring_style: sphinx
            docstring_section_style: list
            heading_level: 3
            members: false # docs/api.md names the public ones
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 88
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
