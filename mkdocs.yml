# `make docs` builds this. The pages use only Markdown that also reads well without the site.
site_name: specguard
site_description: Find the silent bugs in what goes into and comes out of replay buffers.
site_dir: build/site
use_directory_urls: false  # so that links work when the site is opened as files
hooks: [tools/docs_site.py]

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight: {noclasses: true, pygments_style: friendly}
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
