# @package _global_
# Tumour suppressors from GO and KEGG: PLoS ONE 2014, doi:10.1371/journal.pone.0107202
defaults:
  - /experiment/prioritize
  - _self_

method: count
also: [logistic]
ifs:
  size_growth: 1
terms:
  partitions: 6
  binning: integer # what Peng's program does unless told otherwise
  pool: 500
