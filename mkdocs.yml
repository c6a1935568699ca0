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
  include_homepage_in_sidebar: false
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

nav:
  - Home: index.md
  - Guides:
      - guides/agent-does-not-learn.md
      - guides/find-a-nan.md
      - guides/check-a-dataset.md
      - guides/guard-your-buffer.md
      - guides/ci.md
  - Rules:
      - All rules: rules/index.md
      - rules/continuity.md
      - rules/auto_reset.md
      - rules/filler_steps.md
      - rules/time_limit.md
      - rules/episode_bounds.md
      - rules/done_flags.md
      - rules/terminal_discount.md
      - rules/step_order.md
      - rules/episode_ids.md
      - rules/same_seed.md
      - rules/dead_field.md
      - rules/shared_memory.md
      - rules/reused_array.md
      - rules/priorities.md
      - rules/capacity.md
      - rules/unwritten_rows.md
      - rules/sample_origin.md
      - rules/timestamps.md
      - rules/duplicate_episode.md
      - rules/action_lag.md
      - rules/frozen_field.md
      - rules/statistics.md
  - Reference:
      - reference/cli.md
      - reference/run.md
      - reference/audit.md
      - reference/spec.md
      - reference/guards.md
      - reference/no-spec.md
      - reference/checking.md
      - reference/levels.md
      - reference/codes.md
      - reference/adapters.md
      - reference/trajectories.md
      - reference/accelerators.md
      - reference/networks.md
      - reference/testing.md
      - reference/pytest.md
      - api.md
      - extending.md
  - Libraries:
      - libraries/stable-baselines3.md
      - libraries/torchrl.md
      - libraries/tianshou.md
      - libraries/rllib.md
      - libraries/tf-agents.md
      - libraries/reverb.md
      - libraries/flashbax.md
      - libraries/jax.md
      - libraries/rsl-rl.md
      - libraries/skrl.md
      - libraries/gymnasium.md
      - libraries/pettingzoo.md
  - Formats:
      - All formats: formats/index.md
      - formats/saved-buffers.md
      - formats/lerobot.md
      - formats/parquet.md
      - formats/episodes.md
      - formats/reverb.md
  - The project:
      - reference/gallery.md
      - performance.md
      - architecture.md
