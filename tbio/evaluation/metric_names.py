"""The name of each metric, in headings and within sentences."""

METRIC_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "mcc": "MCC",
    "c_index": "C-index",
    "spearman": "Spearman's r",
    "r2": "R²",
}
METRIC_LABELS = {
    key: key if name.lower() == key and not name.isupper() else name
    for key, name in METRIC_NAMES.items()
}
