# `make site`. The pages and the navigation come from tools/website/hooks.py.
site_name: llmspeed_lab
site_description: A workbook of hand-written CUDA kernels for LLMs
docs_dir: tools/website/static
site_dir: site
strict: true
hooks: [tools/website/hooks.py]
watch: [README.md, docs, notebooks]
extra_css: [lessons.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the pages load nothing from other hosts
  features: [content.code.copy, content.tooltips, navigation.footer, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: indigo }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo }

markdown_extensions:
  - md_in_html
  - pymdownx.arithmatex: { generic: true, tex_inline_wrap: ["", ""], tex_block_wrap: ["", ""] }
  - pymdownx.highlight
  - pymdownx.superfences
  - sane_lists
  - toc: { permalink: true }
