# @package _global_
# The perineural-invasion study: Front Genet 2020, doi:10.3389/fgene.2020.554502
defaults:
  - /experiment/signature
  - override /ranker: mcfs
  - override /model: svm
  - _self_

balance_classes: false
half_samples: 0
q_values: false
rankers: [chi2, correlation, gain_ratio, info_gain, one_r, relieff, symmetrical_uncertainty]
models: [tree, knn, naive_bayes]
settings:
  tree: {min_split: 20, min_bucket: 7} # rpart's defaults
data:
  example: simulated
cv:
  published_folds: loo
ifs:
  size: near_best # the paper took 26 features at 0.94 over 175 at 0.96
  metric: accuracy
