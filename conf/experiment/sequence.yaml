# @package _global_
# The keys and their defaults are declared in tbio/settings; see tbio experiment=sequence --help.
defaults:
  - /sequence_schema
