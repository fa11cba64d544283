"""The evaluation engine of all studies. What depends on the outcome's type comes from `Outcome`.

- Core: `predictions` (out-of-fold scores and metrics), `selection` and `size` (inner-fold selection
  and calibration), `nested` (signature pipelines), `leaderboard` (several of them).
- Inference: `baselines`, `intervals` (the bootstrap) and `difference`.
- Confounders: `batches`, `covariates`, `technical`, `matched`, `degree_matched` and `similarity`.
- Protocols of single studies: `ifs`, `published`, `pcdg_protocol` and `overrepresentation`.
"""
