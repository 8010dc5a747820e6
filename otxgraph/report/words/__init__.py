"""Results as plain sentences and cells, which the terminal, the pages and Markdown share."""
