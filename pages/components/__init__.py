"""What the pages share: widgets, session state, caches, the chart, uploads and UMAP jobs."""
