"""From results to tables, figures, a page, TensorBoard and progress bars."""
