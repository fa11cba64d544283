"""A signature for each cohort, for each cancer type and for all, tested on unseen cancers."""
