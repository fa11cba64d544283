# @package _global_
# The keys and their defaults are declared in tbio/settings; see tbio experiment=signature --help.
defaults:
  - /signature_schema
