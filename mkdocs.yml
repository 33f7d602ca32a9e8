site_name: Talweg
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Home: index.md
  - First steps:
      - getting-started.md
      - from-scipy.md
  - Solving:
      - methods.md
      - running.md
      - verdicts.md
      - constraints.md
      - costly.md
      - tracing.md
      - formulas.md
  - Fitting and learning:
      - fitting.md
      - inference.md
      - odes.md
      - training.md
      - estimators.md
      - completion.md
  - Scaling up:
      - many.md
      - gpu.md
      - dask.md
  - Comparing methods:
      - lab.md
      - tour.md
      - tour-learning.md
  - Reference:
      - command-line.md
      - arguments.md
      - api.md
      - reference/solving.md
      - reference/methods.md
      - reference/fitting.md
      - reference/many.md
      - reference/learning.md
      - reference/lab.md
      - reference/types.md
  - Behind the scenes:
      - benchmarks.md
      - sizes.md
      - architecture.md
      - platforms.md
      - wheel.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The theme would fetch its fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra:
  generator: false

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      separator: '[\s\-.,:()=`"/]+' # So that "minimize" finds "tw.minimize(f)".
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
