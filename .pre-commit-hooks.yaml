- id: specguard
  name: specguard check
  description: Check each changed spec, and the data that it lists under `sources`.
  # `specguard check` takes one spec and then its sources, and pre-commit passes many specs at once.
  entry: python -m specguard.cli.hook
  language: python
  files: (^|[./_-])specs?([./_-].*)?\.(ya?ml|json)$
