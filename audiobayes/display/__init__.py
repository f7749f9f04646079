"""Results as HTML: the report, and the view in a notebook."""
