"""A finished signature, scored on a second, labelled cohort."""
